"""The one file that lets a run continue: full-precision weights, the optimizer's state, and the progress."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..errors import VcamError
from ..manifest import FORMAT_VERSION, Architecture, Progress
from ..network.matting import MattingNetwork
from ..utils.atomic_write import atomic_write_path


@dataclass
class Checkpoint:
    network: MattingNetwork
    progress: Progress
    optimizer: dict[str, Tensor] = field(default_factory=dict)
    """Each name holds a slash, which no weight's does."""

    def save(self, path: Path) -> None:
        architecture, progress = asdict(self.network.architecture), asdict(self.progress)
        metadata = {"format": FORMAT_VERSION, "architecture": architecture, "progress": progress}
        tensors = {
            name: value.to("cpu", copy=True) for name, value in (self.network.state_dict() | self.optimizer).items()
        }
        with atomic_write_path(path) as temp_path:
            save_file(tensors, temp_path, {"vcam": json.dumps(metadata)})

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safe_open(path, "pt") as file:
                metadata = json.loads(file.metadata()["vcam"])
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, KeyError, TypeError) as error:
            raise VcamError(f"{path} is damaged ({error}). Move it away, and resume with --from.") from error
        network = MattingNetwork(Architecture.from_dict(metadata["architecture"]))
        network.load_state_dict({name: value for name, value in tensors.items() if "/" not in name})
        progress = Progress(**metadata["progress"])
        optimizer = {name: value for name, value in tensors.items() if "/" in name}
        return cls(network, progress if "format" in metadata else progress.from_format_1(), optimizer)
