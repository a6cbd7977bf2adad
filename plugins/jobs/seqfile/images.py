"""BigDL's raw images: i32 width, i32 height, then rows of blue, green and red bytes."""

import io
import struct
from typing import Any, Literal

from shardmill.core.errors import ShardmillError
from shardmill.core.extras import import_extra

ImageFormat = Literal["jpeg", "png"]

MAX_PIXELS = 40_000_000
_SIZE = struct.Struct(">ii")
_THUMBNAIL_PIXELS = (96, 96)
# Pillow hands some other formats to outside programs.
_FILE_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


class BadImage(Exception):
    """Whoever catches it knows where the bytes came from."""


def pillow() -> Any:
    """Import Pillow, or say how to install it."""
    return import_extra("PIL.Image", "images")


def bgr_size(value: bytes) -> tuple[int, int] | None:
    """The width and height, if the value is a raw image."""
    width, height = _SIZE.unpack_from(value) if len(value) >= _SIZE.size else (0, 0)
    is_image = width > 0 and height > 0 and len(value) == _SIZE.size + 3 * width * height
    return (width, height) if is_image else None


def encode_bgr(value: bytes, image_format: ImageFormat, quality: int) -> tuple[bytes, int, int]:
    """A raw image as a JPEG or PNG file, with its width and height."""
    image = _from_bgr(value)
    if image_format == "jpeg" and max(image.size) > 65_500:
        raise BadImage(f"an image of {image.width} x {image.height} pixels is too big for JPEG")
    file = io.BytesIO()
    image.save(file, image_format, quality=quality)
    return file.getvalue(), image.width, image.height


def decode_to_bgr(content: bytes) -> bytes:
    """An image file as a raw image, upright and in RGB whatever its mode."""
    image = _from_file(content)
    return _SIZE.pack(*image.size) + bytes(image.tobytes("raw", "BGR"))


def thumbnail(value: bytes) -> bytes | None:
    """A small JPEG of a raw image or an image file. None for other bytes or no Pillow."""
    try:
        image = _from_bgr(value) if bgr_size(value) else _from_file(value)
    except (BadImage, ShardmillError):
        return None
    image.thumbnail(_THUMBNAIL_PIXELS)
    file = io.BytesIO()
    image.save(file, "jpeg", comment=b"")
    return file.getvalue()


def _from_bgr(value: bytes) -> Any:
    if not (size := bgr_size(value)):
        raise BadImage(
            f"a value of {len(value):,} bytes is not one of BigDL's raw images "
            "(width, height, then 3 bytes a pixel), so it cannot be decoded"
        )
    return pillow().frombytes("RGB", size, value[_SIZE.size :], "raw", "BGR")


def _from_file(content: bytes) -> Any:
    module = pillow()
    try:
        image = module.open(io.BytesIO(content), formats=_FILE_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
        # Cameras store a photo as the sensor saw it, with a tag that says how to turn it.
        import_extra("PIL.ImageOps", "images").exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # `convert` would clip these to white
            image = image.convert("I").point(lambda level: level / 256)
        return image.convert("RGB")
    except module.UnidentifiedImageError:
        raise BadImage("the file is not an image") from None
    except Exception as error:  # Pillow's decoders raise many kinds of error on damaged files
        raise BadImage(f"the image cannot be decoded: {error}") from None
