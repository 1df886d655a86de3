"""How each kind of video is encoded, by the file's suffix."""

from typing import Literal, NamedTuple


class ColorTags(NamedTuple):
    """FFmpeg's numbers, which are also H.264's."""

    matrix: int
    primaries: int
    transfer: int


class Encoding(NamedTuple):
    content: Literal["picture", "matte", "cutout"]
    codec: str
    options: dict[str, str]
    background_steps: int = 0
    """How much coarser the quantiser is outside the matte."""


_VP9_SPEED = {"deadline": "realtime", "cpu-used": "6", "row-mt": "1"}
_VP9 = {"crf": "24", "b": "0", **_VP9_SPEED}


def _get_encoding_by_suffix(h264: Encoding, vp9_options: dict[str, str]) -> dict[str, Encoding]:
    return dict.fromkeys((".mp4", ".mov", ".mkv"), h264) | {".webm": Encoding(h264.content, "libvpx-vp9", vp9_options)}


COMPOSITE = _get_encoding_by_suffix(Encoding("picture", "libx264", {"crf": "18", "preset": "veryfast"}), _VP9)
MATTE = _get_encoding_by_suffix(
    Encoding("matte", "libx264", {"qp": "0", "preset": "ultrafast"}), {"lossless": "1", **_VP9_SPEED}
)
CUTOUT = {
    # A fixed quantiser of 4, in FFmpeg's units of 1/118, is much quicker than its search for a bit rate.
    ".mov": Encoding(
        "cutout", "prores_ks", {"profile": "4444", "global_quality": "472", "alpha_bits": "8", "vendor": "apl0"}
    ),
    # Lossy alpha would not be exactly 0 over the background.
    ".webm": Encoding("cutout", "libvpx-vp9", {"lossless": "1", **_VP9_SPEED}),
}
