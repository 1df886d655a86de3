"""Photos and animations, through Pillow."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, ImageSequence, UnidentifiedImageError

from vcam_models.errors import VcamError
from vcam_models.manifest import Size

from .file_io import require_readable_file
from .image_ops import alpha_composite

MAX_PIXELS = 250_000_000
LOSSLESS = (".png", ".webp")
FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
_MAX_DIMENSIONS = {"WEBP": 16383, "JPEG": 65500}
# Named, because Pillow would also claim MPEG video, and would run Ghostscript on EPS.
_READABLE = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIF", "TIFF", "BMP", "JPEG2000", "PPM", "ICO", "QOI")
_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # the extra images in JPEG, HEIF and TIFF files are not animation frames

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or MAX_PIXELS, MAX_PIXELS)


def is_image(path: Path) -> bool:
    """Return whether the file's content is an image, whatever its name."""
    try:
        with _open_image(path):
            return True
    except VcamError as error:
        if isinstance(error.__cause__, UnidentifiedImageError):
            return False
        raise


def is_animation(path: Path) -> bool:
    with _open_image(path) as image:
        return image.format in _ANIMATED and getattr(image, "is_animated", False)


def is_photo(path: Path) -> bool:
    return is_image(path) and not is_animation(path)


def read_pixels(path: Path) -> np.ndarray:
    """Return upright sRGB pixels, with alpha if the image has any."""
    with _open_image(path) as image:
        return np.asarray(_to_upright_srgb(image))


def read_photo(path: Path, to_fill: Size | None = None) -> np.ndarray:
    """Return upright sRGB, with transparency over a constant color. It may be downscaled as far as `to_fill` allows."""
    with _open_image(path) as image:
        if to_fill:
            image.draft(None, (max(to_fill),) * 2)  # a JPEG then decodes at a fraction of its size
        return _flatten_alpha(image, to_fill)


def read_animation(path: Path) -> Iterator[tuple[np.ndarray, float]]:
    """Return each frame, as `read_photo` would, and its duration in seconds."""
    with _open_image(path) as image:
        for frame in ImageSequence.Iterator(image):
            if frame.tell() == 0 and image.info.get("default_image"):  # an APNG's fallback image
                continue
            frame_image, milliseconds = _flatten_alpha(frame), frame.info.get("duration") or 0
            yield frame_image, milliseconds / 1000 if milliseconds > 10 else 0.1  # as browsers play it


def require_fit(size: Size, path: Path) -> None:
    if max(size) > (max_dimension := _MAX_DIMENSIONS.get(FORMATS[path.suffix.lower()], max(size))):
        raise VcamError(
            f"A {path.suffix} file can be {max_dimension} pixels a side, and this has {max(size)}. Use .png."
        )


def write_image(pixels: np.ndarray, path: Path, lossless: bool = False) -> None:
    """Write the pixels with no metadata."""
    image_format = FORMATS[path.suffix.lower()]
    Image.fromarray(pixels).save(path, image_format, quality=95, lossless=lossless, exact=True, compress_level=3)


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    too_large = f"{path} has over {MAX_PIXELS // 10**6} megapixels. Scale it down first."
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(require_readable_file(path), formats=_READABLE)
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise VcamError(too_large)
            yield image
    except Image.DecompressionBombError as error:
        raise VcamError(too_large) from error
    except UnidentifiedImageError as error:
        raise VcamError(f"{path} is not a picture that vcam can read. Use JPEG, PNG, WebP, AVIF or HEIC.") from error
    except (OSError, ValueError, SyntaxError, EOFError, ImageCms.PyCMSError) as error:
        raise VcamError(f"{path} is damaged or cut short ({str(error).strip()}). Save or copy it again.") from error


def _flatten_alpha(image: Image.Image, to_fill: Size | None = None) -> np.ndarray:
    image = _to_upright_srgb(image)
    if to_fill:  # copying a large image out of Pillow holds the GIL
        image = image.reduce(max(1, min(image.width // to_fill[0], image.height // to_fill[1])))
    pixels = np.asarray(image)
    return alpha_composite(pixels) if pixels.shape[2] == 4 else pixels


def _to_upright_srgb(image: Image.Image) -> Image.Image:
    """Return the image as upright sRGB, in mode RGBA if it has transparency."""
    profile = image.info.get("icc_profile") or b""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # 16-bit gray, which `convert` would clip
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode not in ("CMYK", mode):
        image = image.convert(mode)
    with suppress(OSError, ImageCms.PyCMSError):  # no profile, or a damaged one, which other viewers ignore too
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if image.mode.startswith(source.profile.xcolor_space.strip()):
            image = ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode=mode) or image
    return image if image.mode == mode else image.convert(mode)
