"""Images that DALI would not decode as a viewer and `predict` show them. Pillow converts those on each read.

`im2rec` stores none, so they occur only in records without a manifest.
"""

from PIL import Image

from resattn.base.errors import DataError
from resattn.data.images import as_viewed, encode, is_turned, open_image, upright


def looks_different_in_dali(image: Image.Image) -> bool:
    """DALI ignores the EXIF orientation, transparency and a CMYK profile. For a JPEG this reads only the header."""
    if is_turned(image) or image.mode == "CMYK":
        return True
    if image.format == "WEBP" and any(map(image.info.get, ("exif", "xmp", "icc_profile"))):
        return True  # DALI refuses a WebP with metadata
    if not image.has_transparency_data:
        return False
    return upright(image).convert("RGBA").getchannel("A").getextrema() != (255, 255)


def file_looks_different_in_dali(encoded: bytes) -> bool:
    try:
        return looks_different_in_dali(open_image(encoded))
    except DataError:  # left to DALI, which may decode it
        return False


def convert_for_dali(encoded: bytes) -> bytes:
    """A BMP is lossless, and the quickest format to write and to read."""
    return encode(as_viewed(open_image(encoded)), "BMP")
