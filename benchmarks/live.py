"""Times the live camera, with a video as its webcam and a fake sink."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import click
import numpy as np
from usage import cpu_seconds, megabytes

from vcam.live.messages import OutputConfig
from vcam.live.service import CameraService
from vcam.live.sinks.base import Sink
from vcam.settings import Settings

_SETTLING_SECONDS = 6


class FakeSink(Sink):
    def send(self, i420: np.ndarray) -> None:
        pass

    def close(self) -> None:
        pass


@click.command()
@click.argument("clip")
@click.option("--height", default=720)
@click.option("--quality", default="auto")
@click.option("--seconds", default=30)
def main(clip: str, height: int, quality: str, seconds: int) -> None:
    output_config, stop, began = (
        OutputConfig((height * 16 // 9, height)),
        Event(),
        time.perf_counter() - time.process_time(),
    )
    camera = CameraService(output_config, Settings(quality=quality, camera=clip), FakeSink(), stop, fail_fast=True)
    with ThreadPoolExecutor() as pool, ExitStack() as cleanup:
        cleanup.callback(stop.set)
        service_future = pool.submit(camera.run)
        while not (camera.stats.fresh or service_future.done()):
            time.sleep(0.005)
        print(f"First composite after {time.perf_counter() - began:.2f} s.")
        time.sleep(_SETTLING_SECONDS)
        delays: dict[float, float] = {}
        used, dropped = cpu_seconds(), camera.stats.dropped
        print(f"Dropped in the next {_SETTLING_SECONDS} s: {dropped}.")
        for _ in range(2 * seconds):
            time.sleep(0.5)
            delays |= camera.delays
        memory = megabytes()
        median, worst = 1000 * np.percentile(list(delays.values()), [50, 99])
        print(
            f"At {camera.get_status()['active_quality']}, from capture to the driver: {median:.1f} ms, p99 {worst:.1f}."
        )
        print(f"Dropped {camera.stats.dropped - dropped} of {seconds * output_config.rate}.")
        print(f"{(cpu_seconds() - used) / seconds:.2f} cores, the clip's decoding included, and {memory:.0f} MB.")


if __name__ == "__main__":
    main()
