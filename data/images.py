"""One image: decoded as a viewer shows it, and encoded for a record."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions, Resizer
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps

from data.errors import DataError

MAX_PIXELS = 120_000_000
SMALL_SIDE = 64  # up to here, images are treated like CIFAR's rather than like photos
BACKGROUND = "white"  # what shows through transparent pixels
EXTENSIONS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


@dataclass(frozen=True)
class Storage:
    """How images are changed on their way into records."""

    resize: int = 0  # the shorter side; 0 keeps it
    center_crop: bool = False
    quality: int = 95


def open_image(encoded: bytes) -> Image.Image:
    """Read the header alone. Errors give the cause, and the caller adds the name."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            image = Image.open(io.BytesIO(encoded), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise DataError(f"more than the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, ValueError) as error:
        raise DataError("not an image in a known format" if encoded else "the file is empty") from error
    _check_pixels(*image.size)
    return image


def as_viewed(image: Image.Image) -> Image.Image:
    """Decode to upright 8-bit RGB."""
    return _flatten(upright(image))


def upright(image: Image.Image) -> Image.Image:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about odd metadata, which the pixels do not depend on
            _load(image)
            ImageOps.exif_transpose(image, in_place=True)
    except Exception as error:  # Pillow's decoders raise many types
        raise DataError(f"damaged image: {error}") from error
    return image


def store(original: bytes | np.ndarray, storage: Storage) -> tuple[bytes, Image.Image]:
    """The bytes for a record, and the RGB image that they hold."""
    if isinstance(original, np.ndarray):
        image = reshape(Image.fromarray(original).convert("RGB"), storage)
        return encode_lossless(image), image
    image = open_image(original)
    is_jpeg = image.format in ("JPEG", "MPO")
    if is_jpeg and _needs_no_change(image, storage):
        return original, as_viewed(image)
    image = load_reshaped(image, storage)
    if is_jpeg and min(image.size) > SMALL_SIDE:
        return encode(image, "JPEG", quality=storage.quality), image
    return encode_lossless(image), image


def load_reshaped(image: Image.Image, storage: Storage, keep_mode: bool = False) -> Image.Image:
    size = image.size
    if storage.resize:
        image.draft(None, (storage.resize, storage.resize))  # a JPEG decodes faster at 1/2, 1/4 or 1/8
    drafted = image.size
    image = upright(image) if keep_mode and image.mode in ("L", "RGBA") else as_viewed(image)
    return reshape(image, storage, size if image.size == drafted else size[::-1])


def reshape(image: Image.Image, storage: Storage, full_size: tuple[int, ...] | None = None) -> Image.Image:
    if storage.center_crop:
        side = min(image.size)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        image, full_size = image.crop((left, top, left + side, top + side)), None
    if storage.resize:
        sides = full_size or image.size
        width, height = (side * storage.resize // min(sides) for side in sides)
        _check_pixels(width, height)
        image = _resized(image, (width, height))
    return image


def encode(image: Image.Image, format: str, **options: int) -> bytes:
    image.info = {}  # colour profiles and transparency keys have been applied, or no longer fit
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def encode_lossless(image: Image.Image) -> bytes:
    # At CIFAR's size a BMP is a third larger than a PNG, and DALI decodes it six times as fast.
    return encode(image, "BMP") if max(image.size) <= SMALL_SIDE else encode(image, "PNG", compress_level=1)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise DataError(error.strerror) from error


def _resized(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Pillow's antialiased bilinear filter, in a third of Pillow's time."""
    result = Image.new(image.mode, size, None)
    Resizer().resize_pil(image, result, ResizeOptions(resize_alg=ResizeAlg.convolution(FilterType.bilinear)))
    return result


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise DataError(f"{width} x {height} is more than the limit of {MAX_PIXELS:,} pixels")


def _needs_no_change(jpeg: Image.Image, storage: Storage) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        orientation = jpeg.getexif().get(ExifTags.Base.Orientation, 1)
    return (
        jpeg.mode in ("RGB", "L")
        and orientation in (0, 1)
        and storage.resize in (0, min(jpeg.size))
        and (not storage.center_crop or jpeg.width == jpeg.height)
    )


def _load(image: Image.Image) -> None:
    # Pillow scales a PNG's pixels to 8 bits and leaves its transparent colour at the file's depth.
    tiles = getattr(image, "tile", None)
    layout = tiles[0].args if tiles and image.format == "PNG" else None
    ImageFile.LOAD_TRUNCATED_IMAGES = False  # importing GluonCV turns it on
    image.load()
    key = image.info.get("transparency")
    if key is not None and layout == "RGB;16B":
        image.info["transparency"] = tuple(channel >> 8 for channel in key)
    elif key is not None and layout in ("L;2", "L;4"):
        image.info["transparency"] = key * 255 // (2 ** int(layout[-1]) - 1)


def _flatten(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            return ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), 0, "RGB")  # type: ignore[arg-type, return-value]
        except ImageCms.PyCMSError as error:
            raise DataError(f"damaged colour profile: {error}") from error
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(grey: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit image white."""
    values = np.asarray(grey)
    white = 1 if grey.mode == "F" else 65535
    image = Image.fromarray(np.clip(values * (255 / white) + 0.5, 0, 255).astype(np.uint8))
    if "transparency" in grey.info:
        image.putalpha(Image.fromarray(values != grey.info["transparency"]))
    return image
