from itertools import pairwise

import pytest

from vcam.live.quality_controller import LEVELS, WINDOW_SECONDS, LoadSample, QualityController


def simulate_quality_control(quality_controller, minutes, cores, **conditions):
    """The quality in each window, on a machine where the three qualities cost `cores`."""
    qualities = []
    for _ in range(round(minutes * 60 / WINDOW_SECONDS)):
        load = {
            "cores": cores[LEVELS.index(quality_controller.quality)],
            "dropped": 0,
            "on_battery": False,
            "on_gpu": False,
        }
        quality_controller.observe(LoadSample(**load | conditions))
        qualities.append(quality_controller.quality)
    return qualities


@pytest.mark.parametrize("pressure", [{"on_battery": True}, {"dropped": 0.3}])
def test_auto_steps_down_under_pressure_and_back_up(pressure):
    quality_controller, cores = QualityController(), (0.2, 0.4, 0.8)
    assert set(simulate_quality_control(quality_controller, 1, cores)) == {"balanced"}
    assert simulate_quality_control(quality_controller, 0.2, cores, **pressure)[-1] == "fast"
    assert simulate_quality_control(quality_controller, 0.5, cores)[-1] == "balanced"


def test_auto_selects_best_on_a_fast_cpu():
    assert simulate_quality_control(QualityController(), 5, (0.01, 0.02, 0.04))[-1] == "best"


def test_auto_follows_the_load_of_a_gpu():
    quality_controller, cores = QualityController(), (2, 2, 2)
    assert set(simulate_quality_control(quality_controller, 1, cores, on_gpu=True, busy_fraction=0.3)) == {"best"}
    assert simulate_quality_control(quality_controller, 0.2, cores, on_gpu=True, busy_fraction=0.1)[-1] == "best"
    assert simulate_quality_control(quality_controller, 0.05, cores, on_gpu=True, on_battery=True)[-1] == "best"
    assert simulate_quality_control(quality_controller, 0.07, cores, on_gpu=True, busy_fraction=0.9)[-1] == "balanced"
    assert simulate_quality_control(quality_controller, 0.07, cores, on_gpu=True, dropped=0.3)[-1] == "fast"
    assert simulate_quality_control(quality_controller, 10, cores, on_gpu=True, busy_fraction=0.1)[-1] == "best"
    assert simulate_quality_control(quality_controller, 0.04, cores) == ["balanced"]  # the GPU has failed


def test_auto_does_not_oscillate_if_every_step_up_overloads():
    qualities = simulate_quality_control(QualityController(), 60, (0.2, 0.9, 2))
    assert sum(before != after for before, after in pairwise(qualities)) <= 11
    assert qualities.count("fast") > 0.98 * len(qualities)
