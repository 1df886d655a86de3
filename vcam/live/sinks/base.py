"""The sink protocol, and a sink that reconnects to the virtual camera."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from vcam_models.errors import VcamError

_RETRY_SECONDS = 3


class Sink(ABC):
    name = ""
    """What to pick in the call app."""
    device: str | None = None
    problem = ""

    @abstractmethod
    def send(self, i420: np.ndarray) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def has_consumers(self) -> bool:
        return True


class ReconnectingSink(Sink):
    """A sink that retries a failed open, so that the app keeps running while the user fixes the driver."""

    def __init__(self, open_sink: Callable[[], Sink]) -> None:
        self._open_sink, self._retry_at = open_sink, -math.inf
        self._sink: Sink | None = None

    def send(self, i420: np.ndarray) -> None:
        try:
            if self._sink is None and time.monotonic() > self._retry_at:
                self._sink = self._open_sink()
            if self._sink:
                self._sink.send(i420)
                self.name, self.device, self.problem = self._sink.name, self._sink.device, ""
        except VcamError as error:
            self.close()
            self.problem, self._retry_at = str(error), time.monotonic() + _RETRY_SECONDS

    def has_consumers(self) -> bool:
        return self._sink is not None and self._sink.has_consumers()

    def close(self) -> None:
        sink, self._sink = self._sink, None
        if sink:
            sink.close()
