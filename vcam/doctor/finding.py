"""One result of a check."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    topic: str
    level: Literal["ok", "note", "problem"]
    text: str
    as_root: tuple[str, ...] = ()
    """Shell commands that fix it. External values in them are quoted."""

    @property
    def command(self) -> str:
        return " && ".join(f"sudo {command}" for command in self.as_root)
