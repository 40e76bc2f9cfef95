"""The words by which people name splits, columns and folders."""

import re
from collections.abc import Iterable
from contextlib import suppress
from unicodedata import normalize

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "holdout"), "test"),
}
LABEL_WORDS = frozenset("label labels class classname classid target".split())
LESSER_LABEL_WORDS = frozenset("category level diagnosis species breed dx grade tags y".split())
FILE_WORDS = frozenset(
    "file fname filename filepath filepaths path image imagename imagepath imageid img idcode".split()
)
NAME_TABLE_WORDS = frozenset("classes classnames labelmap names categories synsets mapping map descriptions".split())
BOX_WORDS = frozenset("box boxes bbox bboxes landmarks keypoints".split())
IMAGE_FOLDER_WORDS = frozenset("image images img imgs jpegimages jpg jpeg png".split())
MASK_WORDS = frozenset(
    "mask masks seg segmim segmentation segmentations superpixels gt groundtruth trimaps annotations".split()
)
_ENDING_AFTER_SPLIT = re.compile(r"(?<=...)(sets?|data(set)?|images|labels|list|(?<=trn|tst)ids?)$")  # trainset, trnid
_TRUTHS = {**dict.fromkeys(("true", "yes", "t", "y"), True), **dict.fromkeys(("false", "no", "f", "n"), False)}


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", normalize("NFKC", heading).casefold())


def words(name: str) -> list[str]:
    """`segTrain_2017` is seg, train and 2017."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", normalize("NFKC", name))]


def splits_in(name: str) -> list[str]:
    name = name.replace("t10k", "test")  # MNIST's
    name = re.sub("(?i)trainval", "train val", name)
    bare = (_ENDING_AFTER_SPLIT.sub("", word) for word in words(name))
    return list(dict.fromkeys(SPLIT_WORDS[word] for word in bare if word in SPLIT_WORDS))


def split_in(name: str) -> str:
    """The one split in a name, with any prefix or suffix, or nothing."""
    found = splits_in(name)
    if found == ["train", "val"]:
        return "train"
    return found[0] if len(found) == 1 else ""


def split_in_path(path: str) -> str:
    """That of the innermost name that has one."""
    return next(filter(None, map(split_in, reversed(path.split("/")))), "")


def is_about_labels(heading: str) -> bool:
    rest = [word for word in words(heading) if word not in SPLIT_WORDS]
    if rest == ["y"]:  # y_train is, and bbox_y is not
        return True
    spellings = {plain(heading), *rest} - {"y"}
    return bool(spellings & (LABEL_WORDS | LESSER_LABEL_WORDS))


def is_heading_of_names(line: str) -> bool:
    kinds = "class(es)?|labels?|categor(y|ies)|species|breeds?|tags?|targets?|diagnosis"
    return bool(re.fullmatch(rf"({kinds})(names?)?|names?", plain(line)))


def are_batches(folders: Iterable[str]) -> bool:
    """Whether such folders only divide a large set, as images_01 and images_02 do."""
    return all(re.fullmatch(r"(?i)(.*[\W_])?(part|batch|shard|chunk|images)[\W_]*\d+", name) for name in folders)


def truth(cell: str) -> bool | None:
    """What a cell of a true/false or 0/1 column says."""
    with suppress(ValueError):
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    return _TRUTHS.get(normalize("NFKC", cell).lower())
