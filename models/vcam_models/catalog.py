"""The models that go by a name, and where they are kept."""

from pathlib import Path
from typing import NamedTuple

BUILT_IN = Path(__file__).parent / "builtin"


class Published(NamedTuple):
    title: str
    licence: str
    url: str
    size: int
    sha256: str


RVM = Published(
    "Robust Video Matting, MobileNetV3",
    "GPL-3.0",
    "https://github.com/PeterL1n/RobustVideoMatting/releases/download/v1.0.0/rvm_mobilenetv3_fp32.onnx",
    14_975_696,
    "88d4531297118f595bf2fd60f6f566aec2e559393802d1f436c380f0cbbd2828",
)
NAMES = ("builtin", "rvm")


def is_name(choice: Path | str) -> bool:
    return str(choice).strip().lower() in NAMES


def get_model_directory(name: Path | str) -> Path:
    if (name := str(name).strip().lower()) == "builtin":
        return BUILT_IN
    import platformdirs  # here, since a GPU host may lack it

    return platformdirs.user_data_path("vcam", appauthor=False) / "models" / name
