"""The only image decoder."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from keras_osr_runtime.types import StrPath
from keras_osr_runtime.validation import build_argument_error, check_integer

MAX_PIXELS = 89_000_000
"""The limit on width * height, checked on the header. Pillow's own warning is just above it."""

# Pillow supports more formats, but some of their decoders run external programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")
_TIFF_BITS_PER_SAMPLE = 258
# A JPEG is decoded at a reduced scale that is at least this multiple of the output size.
_OVERSAMPLING = 3


class ImageDecodeError(ValueError):
    """An image file cannot be decoded. The message contains the path and the reason."""


def read_photo(path: StrPath, shape: Sequence[int] | None = None) -> np.ndarray:
    """Decodes an image file, applies its EXIF orientation and composites it over white.

    Args:
        path: A JPEG, PNG, WebP, BMP, TIFF or GIF file.
        shape: `(height, width, channels)`, with 1 or 3 channels. The image is resized with a
            bicubic filter, without cropping. By default, it is RGB at its original size.

    Returns:
        A uint8 array of shape `(height, width, channels)`.

    Raises:
        ImageDecodeError: If the file is missing, corrupt, unsupported or above 89,000,000 pixels.
        ValueError: If `shape` is invalid.
    """
    shape = None if shape is None else check_image_shape(shape)
    try:
        image = _decode_image(Path(path), shape)
    except UnidentifiedImageError as error:
        raise ImageDecodeError(
            f"{path}: corrupt, or not JPEG, PNG, WebP, BMP, TIFF or GIF. Convert or remove it."
        ) from error
    except Exception as error:  # Pillow's decoders raise many exception types for corrupt data.
        reason = getattr(error, "strerror", None) or str(error).rstrip(".") or repr(error)
        raise ImageDecodeError(f"{path}: {reason}. Replace or remove it.") from error
    if shape is None:
        return np.array(image)
    height, width, channels = shape
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    return np.array(image.convert("L") if channels == 1 else image).reshape(shape)


def check_image_shape(shape: Sequence[int]) -> tuple[int, int, int]:
    if np.ndim(shape) != 1 or len(shape) != 3 or None in shape or shape[2] not in (1, 3):
        hint = "Use a model with a fixed input size."
        raise build_argument_error("shape", "be (height, width, 1 or 3 channels)", shape, hint)
    return check_integer("height", shape[0]), check_integer("width", shape[1]), int(shape[2])


def _decode_image(path: Path, shape: Sequence[int] | None) -> Image.Image:
    if path.exists() and not path.is_file():
        raise ValueError("not a regular file")
    with path.open("rb") as file:
        try:
            image: Image.Image | None = Image.open(file, formats=_FORMATS)
        except Image.DecompressionBombError:
            image = None
        if image is None or image.width * image.height > MAX_PIXELS:
            raise ValueError(f"the pixel count exceeds the limit of {MAX_PIXELS:,}")
        if shape is not None:
            min_size = _OVERSAMPLING * max(shape[:2])  # EXIF rotation can swap the axes.
            if draft := image.draft(None, (min_size, min_size)):
                # The reduced size is rounded up. The box excludes that padding.
                image = image.resize(image.size, Image.Resampling.BICUBIC, box=draft[1])
        ImageOps.exif_transpose(image, in_place=True)  # This also loads the pixels.
    return _to_rgb(image)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":
        image = _to_uint8(image)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        return _apply_cmyk_profile(image)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_uint8(image: Image.Image) -> Image.Image:
    """Rescales high-bit-depth grayscale, which Pillow's `convert` would clip to white."""
    values = np.asarray(image)
    bit_depth = getattr(image, "tag_v2", {}).get(_TIFF_BITS_PER_SAMPLE, (16,))[0]
    max_value = 1 if image.mode == "F" else 2 ** min(bit_depth, 16) - 1
    if not 0 <= values.min() <= values.max() <= max_value:
        raise ValueError(
            f"gray values must be in [0, {max_value}]. Received: {values.min()} to {values.max()}"
        )
    gray = Image.fromarray(np.rint(values * np.float32(255 / max_value)).astype(np.uint8))
    if "transparency" in image.info:
        gray.putalpha(Image.fromarray(values != image.info["transparency"]))
    return gray


def _apply_cmyk_profile(image: Image.Image) -> Image.Image:
    from PIL import ImageCms  # An optional Pillow component.

    source, target = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
    try:
        converted = ImageCms.profileToProfile(image, source, target, outputMode="RGB")
    except ImageCms.PyCMSError:  # Ignore an invalid profile, as image viewers do.
        converted = None
    return converted or image.convert("RGB")
