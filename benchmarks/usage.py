"""What this process and its workers use."""

import psutil


def _processes() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children()]


def cpu_seconds() -> float:
    return sum(sum(process.cpu_times()[:2]) for process in _processes())


def megabytes() -> float:
    return sum(process.memory_info().rss for process in _processes()) / 1e6
