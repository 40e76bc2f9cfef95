import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from support import decode_with_mxnet, encoded, photo

from resattn.base.errors import DataError
from resattn.data.images import Storage, store


def stored_pixels(content, **storage):
    return decode_with_mxnet(store(content, Storage(**storage))[0]).astype(int)


def png(width, height, depth, kind, rows, *extra):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, 0)), *extra]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        chunk(*each) for each in [*chunks, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    )


def test_an_ordinary_jpeg_is_stored_byte_for_byte():
    original = encoded(photo(), "JPEG")
    assert store(original, Storage())[0] == store(original, Storage(resize=72))[0] == original


@pytest.mark.parametrize(
    ("orientation", "turn"),
    [
        (2, np.fliplr),
        (3, lambda a: np.rot90(a, 2)),
        (5, lambda a: a.swapaxes(0, 1)),
        (6, lambda a: np.rot90(a, -1)),
        (8, np.rot90),
    ],
)
def test_exif_orientation_is_applied(orientation, turn):
    exif = Image.Exif()
    exif[274] = orientation
    original = encoded(photo(), "JPEG", exif=exif, quality=95)
    assert np.abs(stored_pixels(original) - turn(np.asarray(photo()))).mean() < 4
    assert stored_pixels(original, resize=18).shape[:2] == turn(np.zeros((18, 24))).shape


@pytest.mark.parametrize(
    ("mode", "format"), [("CMYK", "JPEG"), ("L", "JPEG"), ("P", "GIF"), ("1", "BMP"), ("RGB", "WEBP")]
)
def test_other_modes_become_rgb(mode, format):
    image = photo().convert(mode)
    assert np.abs(stored_pixels(encoded(image, format)) - np.asarray(image.convert("RGB"))).mean() < 5


def test_sixteen_bits_are_scaled_and_not_clipped():
    assert stored_pixels(encoded(np.array([[0, 257 * 100, 65535]], np.uint16)))[0, :, 0].tolist() == [0, 100, 255]


def test_alpha_lies_over_white():
    pixels = np.array([[[0, 0, 0, 0], [0, 0, 200, 255], [0, 0, 0, 128]]], np.uint8)
    assert stored_pixels(encoded(pixels))[0].tolist() == [[255] * 3, [0, 0, 200], [127] * 3]


@pytest.mark.parametrize(
    ("depth", "kind", "row", "key", "other"),
    [
        (4, 0, b"\x35", b"\0\3", 85),
        (2, 0, b"\x60", b"\0\1", 170),
        (16, 0, b"\x12\x34\x64\x64", b"\x12\x34", 100),
        (16, 2, b"\x12\x34" * 3 + b"\x64\x64" * 3, b"\x12\x34" * 3, 100),
    ],
)
def test_a_transparent_colour_is_found_at_every_depth(depth, kind, row, key, other):
    assert stored_pixels(png(2, 1, depth, kind, b"\0" + row, (b"tRNS", key)))[0, :, 0].tolist() == [255, other]


@pytest.mark.parametrize("side", [11_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(DataError, match="limit of 120,000,000 pixels"):
        store(png(side, side, 8, 0, b""), Storage())


def test_resizing_scales_the_shorter_side():
    assert stored_pixels(encoded(photo(801, 603), "JPEG"), resize=100).shape == (100, 132, 3)


def test_cropping_keeps_the_centre():
    assert np.array_equal(stored_pixels(encoded(photo()), center_crop=True), np.asarray(photo())[:, 12:84])


@pytest.mark.parametrize("ending", [".png", ".tif"])
def test_twelve_bits_of_colour_keep_their_low_byte(ending):
    cv2 = pytest.importorskip("cv2", exc_type=ImportError)
    values = np.random.default_rng(0).integers(0, 4096, (5, 7, 3), np.uint16)
    content = cv2.imencode(ending, values[..., ::-1])[1].tobytes()
    assert np.array_equal(stored_pixels(content, pixel_range=(0, 4095)), np.round(values * (255 / 4095)))


@pytest.mark.parametrize("format", ["AVIF", "JPEG2000"])
def test_newer_formats_are_read(format):
    assert np.abs(stored_pixels(encoded(photo(), format)) - np.asarray(photo())).mean() < 5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", "HEIC"),
        (bytes(128) + b"DICM", "DICOM"),
    ],
)
def test_a_format_that_is_not_read_is_named(content, cause):
    with pytest.raises(DataError, match=f"{cause}.*convert it"):
        store(content, Storage())


@pytest.mark.parametrize(
    "change",
    [
        Image.fromarray,
        lambda a: a / 255,
        lambda a: a.astype(np.float32),
        lambda a: a.astype(np.int64),
        lambda a: a.astype(np.uint16) * 257,
        lambda a: np.dstack([a, np.full(a.shape[:2], 255, np.uint8)]),
    ],
)
def test_an_image_in_memory_is_stored_as_its_file_would_be(change):
    colour = np.asarray(photo())
    assert np.array_equal(stored_pixels(change(colour)), colour)


def test_shrinking_never_enlarges():
    original = encoded(photo(), "JPEG")
    assert store(original, Storage(shrink=100))[0] == original
    assert store(original, Storage(shrink=36))[0] == store(original, Storage(resize=36))[0]
    assert [stored_pixels(photo(), shrink=side).shape for side in (36, 100)] == [(36, 48, 3), (72, 96, 3)]


def test_grey_arrays_need_no_channel():
    grey = np.asarray(photo().convert("L"))
    assert np.array_equal(stored_pixels(grey), np.dstack([grey] * 3))
    assert np.array_equal(stored_pixels(grey[..., None] > 99), np.dstack([grey > 99] * 3) * 255)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (png(2_000_000, 1, 8, 0, b""), "limit of 500 to 1"),
        (np.zeros((1, 501), np.uint8), "limit of 500 to 1"),
        (np.zeros((3, 20, 20)), "is no image"),
        (np.full((9, 9), -2.0), "run from -2 to -2"),
    ],
    ids=["thin file", "thin array", "channels first", "normalised"],
)
def test_what_is_no_picture_is_refused(image, message):
    with pytest.raises(DataError, match=message):
        store(image, Storage())


def test_a_deep_tiff_in_which_white_is_zero_is_not_inverted():
    values = np.linspace(0, 65535, 64).reshape(8, 8).astype(np.uint16)
    content = encoded(values, "TIFF")
    black_is_zero, white_is_zero = (struct.pack("<HHII", 262, 3, 1, value) for value in (1, 0))
    assert content.count(black_is_zero) == 1
    _, stored = store(content.replace(black_is_zero, white_is_zero), Storage())
    assert np.array_equal(np.asarray(stored)[..., 0], 255 - np.round(values / 257))


def test_a_tiff_of_several_pages_is_refused():
    with pytest.raises(DataError, match="a TIFF of 2 pages"):
        store(encoded(photo(), "TIFF", save_all=True, append_images=[photo()]), Storage())


def test_a_tiffs_thumbnail_is_no_page():
    content = encoded(photo(), "TIFF", save_all=True, append_images=[Image.new("RGB", (4, 4))])
    assert np.array_equal(store(content, Storage())[1], photo())
