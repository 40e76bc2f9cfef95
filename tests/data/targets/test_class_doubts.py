"""Labels that may be classes, or lists of tags."""

import pytest
from sample_tables import labelled
from sets import TAGS, images, packed, packing, tagged
from support import manifest

pack = pytest.fixture(packing, name="pack")
PLANTS = [
    f"{plant} {state}" for plant in ("Tomato", "Potato", "Pea") for state in ("early blight", "late blight", "well")
]
CARDS = ["joker", *(f"{rank} of {suit}" for rank in ("ace", "two", "ten") for suit in ("clubs", "hearts", "spades"))]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("label", ["clear forest road", "clear forest river", "clear forest river road", "cloudy"]),
        ("label", ["sea sun", "sun boat", "boat sea"]),
        ("tags", ["beach sunset", "city night people", "sunset hill"]),
        ("label", ["3 17", "5 8 21"]),
    ],
)
def test_combinations_of_words_need_a_task(pack, refusal, heading, cells):
    labelled(heading, cells)
    assert "give --task multilabel, or --task classification" in refusal("im2rec", "p", "in")
    pack("in", *TAGS)
    assert tagged()[0] == set(cells[0].split())
    pack("in", "--task", "classification")
    assert manifest("p")["classes"] == sorted(cells)


@pytest.mark.parametrize(
    "classes",
    [PLANTS, CARDS, ["golden retriever", "pit bull", "bull terrier"], ["mild", "very mild", "bad", "very bad"]],
)
def test_class_names_may_share_words(pack, classes):
    labelled("label", classes)
    pack("in")
    assert manifest("p")["classes"] == sorted(classes)


def test_folders_are_classes_whatever_their_words(pack):
    images("in", "{c}/{n}.png", 6, classes=["sea", "sun", "sea sun"])
    pack("in")
    assert packed(["sea", "sun", "sea sun"]) == {"train": 6}
