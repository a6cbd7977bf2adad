"""Image files, and BigDL's raw images: i32 width, i32 height, then rows of BGR bytes."""

import io
import struct
from typing import Any, Literal, NamedTuple

from shardmill.core.extras import import_extra
from shardmill.errors import ShardmillError

ImageFormat = Literal["jpeg", "png"]
# The length of the shorter side, or a width and a height.
Resize = int | tuple[int, int]

MAX_PIXELS = 40_000_000
_SIZE = struct.Struct(">ii")
_ORIENTATION = 0x0112
_THUMBNAIL_PIXELS = (96, 96)
# Pillow hands some other formats to outside programs.
_FILE_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


class BadImage(Exception):
    """Whoever catches it knows where the bytes came from."""


class _NoImage(BadImage):
    """Bytes that do not even start as an image file does."""


class Stored(NamedTuple):
    """An image file's format, and whether it is in RGB and needs no turning."""

    format: str
    is_plain: bool


def pillow() -> Any:
    """Import Pillow, or say how to install it."""
    return import_extra("PIL.Image", "images")


def bgr_size(value: bytes) -> tuple[int, int] | None:
    """The width and height, if the value is a raw image."""
    width, height = _SIZE.unpack_from(value) if len(value) >= _SIZE.size else (0, 0)
    is_image = width > 0 and height > 0 and len(value) == _SIZE.size + 3 * width * height
    return (width, height) if is_image else None


def as_image_file(
    value: bytes, image_format: ImageFormat | None, quality: int
) -> tuple[bytes, int, int]:
    """A raw image or an image file as an upright RGB file, with its width and height.

    A file that is that already keeps its bytes. Without a format any file does, and a raw image
    becomes a PNG.
    """
    if bgr_size(value):
        return _encoded(_from_bgr(value), image_format or "png", quality)
    try:
        image, stored_as = _from_file(value)
    except _NoImage:
        raise BadImage(
            f"a value of {len(value):,} bytes is neither an image file nor one of BigDL's raw "
            "images (width, height, then 3 bytes a pixel), so it cannot be decoded"
        ) from None
    if image_format is None or stored_as == Stored(image_format, is_plain=True):
        return value, image.width, image.height
    return _encoded(image, image_format, quality)


def decode_to_bgr(content: bytes, resize: Resize | None = None) -> bytes:
    """An image file as a raw image, upright and in RGB whatever its mode."""
    image = _resized(_from_file(content)[0], resize)
    return _SIZE.pack(*image.size) + bytes(image.tobytes("raw", "BGR"))


def resized_file(content: bytes, resize: Resize, quality: int) -> bytes:
    """An image file at another size: a JPEG if it was one, and else a PNG."""
    image, stored_as = _from_file(content)
    image_format: ImageFormat = "jpeg" if stored_as.format == "jpeg" else "png"
    return _encoded(_resized(image, resize), image_format, quality)[0]


def thumbnail(value: bytes) -> bytes | None:
    """A small JPEG of a raw image or an image file. None for other bytes or no Pillow."""
    try:
        image = _from_bgr(value) if bgr_size(value) else _from_file(value)[0]
    except (BadImage, ShardmillError):
        return None
    image.thumbnail(_THUMBNAIL_PIXELS)
    file = io.BytesIO()
    image.save(file, "jpeg", comment=b"")
    return file.getvalue()


def _encoded(image: Any, image_format: ImageFormat, quality: int) -> tuple[bytes, int, int]:
    if image_format == "jpeg" and max(image.size) > 65_500:
        raise BadImage(f"an image of {image.width} x {image.height} pixels is too big for JPEG")
    file = io.BytesIO()
    image.info.clear()  # a colour profile or a transparent colour may be that of another mode
    image.save(file, image_format, quality=quality)
    return file.getvalue(), image.width, image.height


def _resized(image: Any, resize: Resize | None) -> Any:
    if resize is None:
        return image
    if isinstance(resize, int):
        width, height = (side * resize // min(image.size) for side in image.size)
    else:
        width, height = resize
    if width * height > MAX_PIXELS:
        raise BadImage(f"at {width} x {height} the image would have over {MAX_PIXELS:,} pixels")
    return image.resize((width, height), pillow().Resampling.BILINEAR)


def _from_bgr(value: bytes) -> Any:
    return pillow().frombytes("RGB", _SIZE.unpack_from(value), value[_SIZE.size :], "raw", "BGR")


def _from_file(content: bytes) -> tuple[Any, Stored]:
    module = pillow()
    try:
        image = module.open(io.BytesIO(content), formats=_FILE_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise module.DecompressionBombError
        # Cameras store a photo as the sensor saw it, with a tag that says how to turn it.
        is_plain = image.mode == "RGB" and image.getexif().get(_ORIENTATION, 1) == 1
        # Pillow calls a JPEG with a second picture, as phones write, an MPO.
        stored_as = Stored(image.format.lower().replace("mpo", "jpeg"), is_plain)
        import_extra("PIL.ImageOps", "images").exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # `convert` would clip these to white
            image = image.convert("I").point(lambda level: level / 256)
        return image.convert("RGB"), stored_as
    except module.UnidentifiedImageError:
        raise _NoImage("the file is not an image") from None
    except module.DecompressionBombError:  # also past Pillow's own, higher limit
        raise BadImage(f"the image has over {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise many kinds of error on damaged files
        raise BadImage(f"the image cannot be decoded: {error}") from None
