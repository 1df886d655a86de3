"""A virtual camera for video calls. Exports load on first use, so importing this is quick."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vcam_engines.pose.person import Person
    from vcam_models.errors import VcamError

    from .processor import Processor, Result

__all__ = ["Person", "Processor", "Result", "VcamError"]
_HOMES = {
    "Person": "vcam_engines.pose.person",
    "Processor": ".processor",
    "Result": ".processor",
    "VcamError": "vcam_models.errors",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'vcam' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
