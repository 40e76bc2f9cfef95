"""One image: decoded as a viewer shows it, and encoded for a record."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions, Resizer
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps

from resattn.base.errors import DataError
from resattn.base.quiet import ignore_warnings
from resattn.data.pixels import (
    SIXTEEN_BITS,
    Range,
    for_low_bytes,
    from_array,
    is_deep,
    is_deep_colour,
    is_deep_grey,
    to_eight_bits,
)

MAX_PIXELS = 120_000_000
MAX_ASPECT = 500  # scaling the shorter side of a thinner image to a net's size would pass MAX_PIXELS
SMALL_SIDE = 64  # up to here, images are treated like CIFAR's rather than like photos
BACKGROUND = "white"  # what shows through transparent pixels
EXTENSIONS = (
    *".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .pnm .avif .jp2 .j2k .jpx".split(),
    *".heic .heif .dcm".split(),  # not read, but plainly images: each is named with its cause
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_UNREAD = {  # an offset, and the marks that may stand there
    "HEIC, which cannot be read; convert it to JPEG, as with heif-convert": (4, (b"ftyphe", b"ftypmif1", b"ftypmsf1")),
    "DICOM, which cannot be read; convert it to 16-bit PNG": (128, (b"DICM",)),
    "JPEG XL, which cannot be read; convert it to PNG": (0, (b"\xff\x0a", b"\0\0\0\x0cJXL ")),
    "a TIFF that is damaged, or has float colour or many bands; convert it to PNG": (0, (b"II*\0", b"MM\0*")),
    "a Git LFS pointer in place of the image; run `git lfs pull`": (0, (b"version https://git-lfs",)),
}


@dataclass(frozen=True)
class Storage:
    """How images are changed on their way into records."""

    resize: int = 0  # the shorter side; 0 keeps it
    center_crop: bool = False
    quality: int = 95
    pixel_range: Range | None = None  # black and white in images of more than 8 bits; None for their type's own
    shrink: int = 0  # like `resize`, but it leaves smaller images as they are

    def __post_init__(self) -> None:
        if self.pixel_range is not None:  # JSON gives a list
            object.__setattr__(self, "pixel_range", tuple(map(float, self.pixel_range)))

    def for_size(self, size: tuple[int, int]) -> "Storage":
        return replace(self, resize=self.shrink) if 0 < self.shrink < min(size) else self


@dataclass(frozen=True)
class StoredImage:
    """An image in the form that a record would hold."""

    image: Image.Image  # RGB
    jpeg: bytes | None = None  # without it, the image is stored losslessly
    is_recompressed: bool = False  # then `image` is from before that

    def encoded(self) -> bytes:
        return self.jpeg or encode_lossless(self.image)

    def pixels(self) -> np.ndarray:
        """What decoding `encoded()` gives."""
        return np.asarray(open_image(self.encoded()) if self.is_recompressed else self.image)


def open_image(encoded: bytes) -> Image.Image:
    """Read the header alone. Errors give the cause, and the caller adds the name."""
    try:
        with ignore_warnings():
            image = Image.open(io.BytesIO(encoded), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise DataError(f"more than the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, ValueError, RuntimeError) as error:
        known = (cause for cause, (offset, marks) in _UNREAD.items() if encoded.startswith(marks, offset))
        raise DataError(next(known, "not an image in a known format") if encoded else "the file is empty") from error
    _check_pixels(*image.size)
    if image.format == "TIFF" and (pages := _count_pages(image)) > 1:
        raise DataError(f"a TIFF of {pages} pages; save each page as a file, or the one that you want")
    return image


def is_mask(image: Image.Image) -> bool:
    """Whether it is lossless, has at most 256 colours, and two of them cover most of it."""
    if image.format in ("JPEG", "MPO"):
        return False
    with _decoding():
        colours = (image.convert("I") if is_deep_grey(image) else image).getcolors(256) or []
    return 2 * sum(sorted(count for count, _ in colours)[-2:]) > image.width * image.height


def _count_pages(tiff: Image.Image) -> int:
    """Thumbnails, a pyramid's levels and transparency masks are not pages."""
    pages, size = 1, tiff.size
    with _decoding():
        for number in range(1, getattr(tiff, "n_frames", 1)):
            tiff.seek(number)
            is_extra = tiff.getexif().get(ExifTags.Base.NewSubfileType, 0) & 0b101
            pages += not is_extra and tiff.width >= size[0]
        tiff.seek(0)
    return pages


def as_viewed(image: Image.Image, pixel_range: Range | None = None) -> Image.Image:
    """Decode to upright 8-bit RGB."""
    return _flatten(upright(image), pixel_range)


def upright(image: Image.Image) -> Image.Image:
    with _decoding():
        _load(image)
        image = _black_is_zero(image)
        ImageOps.exif_transpose(image, in_place=True)
    return image


def is_turned(image: Image.Image) -> bool:
    """Whether a viewer turns or mirrors it, as its EXIF asks."""
    if image.format == "JPEG" and image.info.keys().isdisjoint(("exif", "xmp")):
        return False
    with _decoding():
        return image.getexif().get(ExifTags.Base.Orientation, 1) not in (0, 1)


def store(original: bytes | np.ndarray | Image.Image, storage: Storage) -> tuple[bytes, Image.Image]:
    """The bytes for a record, and the RGB image that they hold."""
    prepared = prepare(original, storage)
    return prepared.encoded(), prepared.image


def prepare(original: bytes | np.ndarray | Image.Image, storage: Storage) -> StoredImage:
    if isinstance(original, bytes):
        image = open_image(original)
        if storage.pixel_range in (None, SIXTEEN_BITS) or not is_deep_colour(image):
            return _prepare_file(original, image, storage.for_size(image.size))
        original = _deep_colour(original)
    if isinstance(original, np.ndarray):
        image = from_array(original, storage.pixel_range)
    else:
        with _decoding():
            image = ImageOps.exif_transpose(_black_is_zero(original))  # a copy, so the caller's image stays as it is
    _check_pixels(*image.size)
    return StoredImage(reshape(_flatten(image, storage.pixel_range), storage.for_size(image.size)))


def has_deep_pixels(original: bytes | np.ndarray) -> bool:
    """Whether storing it depends on a pixel range. This reads no more than a header."""
    if isinstance(original, np.ndarray):
        return is_deep(original)
    # Parsing a header is slow beside storing a small image, so the usual formats are told by their first bytes.
    if original.startswith((b"\xff\xd8", b"BM")) or (original.startswith(b"\x89PNG") and original[24:25] != b"\x10"):
        return False
    image = open_image(original)
    return is_deep_grey(image) or is_deep_colour(image)


def deep_values(original: bytes | np.ndarray) -> np.ndarray:
    """The values of an image that has deep pixels, without alpha."""
    if isinstance(original, bytes):
        image = open_image(original)
        original = _deep_colour(original) if is_deep_colour(image) else np.asarray(upright(image))
    return original[..., :3] if original.ndim == 3 else original


def _deep_colour(encoded: bytes) -> np.ndarray:
    high, low = upright(open_image(encoded)), upright(for_low_bytes(open_image(encoded)))
    return (np.asarray(high, np.uint16) << 8 | np.asarray(low))[..., :3]


def _prepare_file(original: bytes, image: Image.Image, storage: Storage) -> StoredImage:
    is_jpeg = image.format in ("JPEG", "MPO")
    if is_jpeg and _needs_no_change(image, storage):
        return StoredImage(as_viewed(image), original)
    image = load_reshaped(image, storage)
    if is_jpeg and min(image.size) > SMALL_SIDE:
        return StoredImage(image, encode(image, "JPEG", quality=storage.quality), is_recompressed=True)
    return StoredImage(image)


def load_reshaped(image: Image.Image, storage: Storage, keep_mode: bool = False) -> Image.Image:
    size = image.size
    if storage.resize:
        image.draft(None, (storage.resize, storage.resize))  # a JPEG decodes faster at 1/2, 1/4 or 1/8
    drafted = image.size
    image = upright(image) if keep_mode and image.mode in ("L", "RGBA") else as_viewed(image, storage.pixel_range)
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
    if not 0 < max(width, height) <= MAX_ASPECT * min(width, height):
        raise DataError(f"{width} x {height} is thinner than the limit of {MAX_ASPECT} to 1; crop it")


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        with ignore_warnings():  # about odd metadata, which the pixels do not depend on
            yield
    except Exception as error:  # Pillow's decoders raise many types
        raise DataError(f"damaged image: {error}") from error


def _needs_no_change(jpeg: Image.Image, storage: Storage) -> bool:
    return (
        jpeg.mode in ("RGB", "L")
        and not is_turned(jpeg)
        and storage.resize in (0, min(jpeg.size))
        and (not storage.center_crop or jpeg.width == jpeg.height)
    )


def _load(image: Image.Image) -> None:
    # Pillow scales a PNG's pixels to 8 bits and leaves its transparent colour at the file's depth.
    tiles = getattr(image, "tile", None)
    layout = tiles[0].args if tiles and image.format == "PNG" else None
    if ImageFile.LOAD_TRUNCATED_IMAGES:  # the caller's setting, which would let a cut-off file pass
        ImageFile.LOAD_TRUNCATED_IMAGES = False
        try:
            image.load()
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = True
    image.load()
    key = image.info.get("transparency")
    if key is not None and layout == "RGB;16B":
        image.info["transparency"] = tuple(channel >> 8 for channel in key)
    elif key is not None and layout in ("L;2", "L;4"):
        image.info["transparency"] = key * 255 // (2 ** int(layout[-1]) - 1)


def _black_is_zero(image: Image.Image) -> Image.Image:
    """Pillow inverts a WhiteIsZero TIFF only up to 8 bits."""
    tags = getattr(image, "tag_v2", {})
    if not is_deep_grey(image) or tags.get(ExifTags.Base.PhotometricInterpretation) != 0:
        return image
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 2 ** tags[ExifTags.Base.BitsPerSample][0] - 1
    return Image.fromarray((white - values).astype(values.dtype.newbyteorder("=")))


def _flatten(image: Image.Image, pixel_range: Range | None) -> Image.Image:
    if is_deep_grey(image):
        image = _scaled(image, pixel_range or ((0, 1) if image.mode == "F" else SIXTEEN_BITS))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            return ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), 0, "RGB")  # type: ignore[arg-type, return-value]
        except ImageCms.PyCMSError as error:
            raise DataError(f"damaged colour profile: {error}") from error
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _scaled(grey: Image.Image, pixel_range: Range) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit image white."""
    values = np.asarray(grey)
    image = Image.fromarray(to_eight_bits(values, pixel_range))
    if "transparency" in grey.info:
        image.putalpha(Image.fromarray(values != grey.info["transparency"]))
    return image
