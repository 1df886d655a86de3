"""Runs the live camera for many frames under random changes and faults, with a leak marker in the background.

It reports leaks, how soon the person is back after each kind of fault, and what the processes hold. Linux only.
"""

import os
import random
import signal
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from fault_injection import advance_clock, fault, get_worker_pid, run_faulty_camera
from live_camera import SIZE, wait_until

from vcam.bench.sample_frames import write_panning_video
from vcam.live.service import CameraService

PASSING = ("exception", "not finite", "unplugged", "stalled", "hang", "resized")
DEATHS = {"killed": signal.SIGKILL, "segfault": signal.SIGSEGV, "frozen": signal.SIGSTOP}


def inject(name: str, rng: random.Random) -> None:
    """Returns as its cause clears."""
    if name in PASSING:
        with fault(name):
            time.sleep(rng.uniform(0.1, 2.5))
    elif name in DEATHS and (victim := get_worker_pid()):
        os.kill(victim, DEATHS[name])
        wait_until(lambda: get_worker_pid() != victim)
    else:
        advance_clock()


def measure_recovery_seconds(camera: CameraService) -> float:
    began, fresh = time.perf_counter(), camera.stats.fresh
    wait_until(lambda: camera.stats.fresh > fresh + 1)
    return time.perf_counter() - began


def held(pid: int | None) -> list[float]:
    process = psutil.Process(pid)
    return [process.memory_info().rss / 1e6, process.num_threads(), process.num_fds()]


@click.command()
@click.option("--frames", default=200_000)
@click.option("--seed", default=0)
def main(frames: int, seed: int) -> None:
    rng, recoveries, samples, changes = random.Random(seed), defaultdict(list), [], 0
    with TemporaryDirectory() as directory, run_faulty_camera(rate=120, timeout_scale=1) as (camera, driver):
        write_panning_video(video := Path(directory, "video.mp4"), SIZE)
        choices: dict[str, list[Any]] = {
            "background": ["blur:0", "blur", "hills", "navy", str(video), "absent.png"],
            "quality": ["fast", "fast", "fast", "balanced"],
            "people": ["everyone", "presenter"],
            "edge": [0, 0.5],
            "lift": [0, 0.5],
            "zoom": [1, 1.1],
        }
        while camera.stats.sent < frames:
            for key in rng.choices(list(choices), k=30):
                camera.update_settings(**{key: rng.choice(choices[key])})
                changes += 1
                time.sleep(rng.expovariate(2))
            with suppress(psutil.Error):
                samples.append([*held(None), *held(get_worker_pid())])
            # The middle half has no deaths, so that a leak in one worker would show.
            is_gentle = 0.25 < camera.stats.sent / frames < 0.75
            inject(name := rng.choice([*PASSING, *(() if is_gentle else (*DEATHS, "clock jump"))]), rng)
            recoveries[name].append(measure_recovery_seconds(camera))
    print(f"{camera.stats} {changes} changes. The marker showed in {driver.leaks} frames.")
    for name, seconds in sorted(recoveries.items()):
        print(f"{name}: {len(seconds)} times, back after {np.median(seconds):.2f} s, {max(seconds):.2f} s at worst")
    print("Medians by eighth of the run: MB, threads and descriptors of the main process, then of the worker")
    for chunk in np.array_split(np.array(samples), min(8, len(samples))):
        print(*np.median(chunk, 0).round().astype(int))
    sys.exit(bool(driver.leaks))


if __name__ == "__main__":
    main()
