"""What `check` reports about a set of records."""

from pathlib import Path

import pytest
from PIL import ExifTags, Image
from support import encoded, photo, save_photos, write_records


@pytest.fixture
def report(cli):
    """Of a set with one damaged image, one duplicate and one leak."""
    cut = encoded(photo(seed=9), "JPEG")[:-200]
    write_records("x_train.rec", [photo(seed=0), photo(seed=1), encoded(photo(seed=0), "BMP"), cut], [0, 1, 0, 1])
    write_records("x_val.rec", [photo(seed=1), photo(40, 30, seed=5)], [1, 0])
    return " ".join(cli("check", "x", status=2).out.split())


def test_check_counts_the_classes_and_sizes(report):
    assert "class train val 0 2 1 1 1 1 all 3 2" in report
    assert "96 x 72 (4), 40 x 30 (1)" in report


def test_check_names_a_damaged_image(report):
    assert "Faults: 1 x_train.rec: record 3: damaged image" in report


def test_check_tells_duplicates_from_leaks(report):
    assert "Duplicates: 1 x_train.rec record 0 = x_train.rec record 2" in report
    assert "Shared with training: 1 x_train.rec record 1 = x_val.rec record 0" in report


def test_check_draws_a_contact_sheet_despite_a_fault(report):
    assert Path("contact-sheet.png").stat().st_size > 1000


def test_check_notes_a_turned_photo(cli):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_records("x_train.rec", [encoded(photo(), "JPEG", exif=exif), photo()], [0, 1])
    Path("x_train.names").write_text('"turned.jpg"\n"other.png"\n')
    assert "im2rec converts once): 1\n  turned.jpg (x_train.rec record 0)\n" in cli("check", "x").out


def test_check_names_a_file_whose_name_is_no_utf8(cli):
    write_records("x_train.rec", [photo(seed=1), photo(), photo()], [0, 1, 1])
    Path("x_train.names").write_text('"other.png"\n"caf\\udce9.png"\n"twin.png"\n')
    assert "caf\\xe9.png (x_train.rec record 1) = twin.png (x_train.rec record 2)" in cli("check", "x").out


def test_check_shows_a_class_whose_name_is_no_utf8(cli):
    """Sets that were packed earlier hold such a name as it came."""
    save_photos("images/cafe/a.png", "images/tea/b.png", "images/tea/c.png")
    cli("im2rec", "x", "images", "-j", 1)
    Path("x.json").write_text(Path("x.json").read_text().replace('"cafe"', '"caf\\udce9"'))
    assert cli("check", "x").out.splitlines()[1].split() == ["caf\\xe9", "1"] and Path("contact-sheet.png").exists()
