"""The epochs in another program's log, wherever a line plainly gives an epoch and a named value.

This covers GluonCV's scripts, MXNet's `fit`, Keras and most loops written by hand.
"""

import re
from collections.abc import Iterable, Sequence

Point = dict[str, float]

NUMBER = r"[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)"
_TOP_1, _TOP_5, _ACCURACY, _ERROR = "top[-_ ]?1", "top[-_ ]?5", "acc(?:uracy)?", "err(?:or)?"
_NAMES = {
    "error5": f"{_ERROR}[-_ @]?(?:{_TOP_5}|5)|{_TOP_5}[-_ ]{_ERROR}",
    "error": f"{_ERROR}(?:[-_ ]{_TOP_1}|@?1|[_ ]rate)?|{_TOP_1}[-_ ]{_ERROR}",
    "top5": f"{_TOP_5}(?:[-_ ]{_ACCURACY})?|{_ACCURACY}[-_ ]{_TOP_5}|(?:acc|prec)@?5|top_k_\\w*accuracy(?:_5)?",
    "accuracy": f"{_TOP_1}(?:[-_ ]{_ACCURACY})?|{_ACCURACY}(?:[-_ ]{_TOP_1})?|(?:acc|prec)@?1"
    "|(?:sparse_categorical|categorical|binary)_accuracy",
    "loss": "loss|cross-entropy",
    **{name: name for name in ("mae", "mse", "rmse", "r2", "map", "f1", "auc")},
    "lr": "lr|learning[_ ]rate",
    "speed": "speed",
    "time": "time(?: cost)?",
}
_SPLITS = {"train": "train(?:ing)?", "val": "val(?:id(?:ation)?)?|eval|dev", "test": "test(?:ing)?"}
_SPLIT = "|".join(_SPLITS.values())
_VALUE = rf"(?P<value>\d+,\d+(?![.,]?\d)|{NUMBER})(?:/(?P<total>\d+)(?![.\d])| ?(?P<percent>%))?(?!:\d)"
_TOKEN = re.compile(
    rf"(?<![a-z\d])(?:(?:{'|'.join(f'(?P<{key}>{names})' for key, names in _NAMES.items())})"
    rf"(?:[_/](?P<suffix>{_SPLIT}))?[\"']?(?: ?[:=] ?| ){_VALUE}"
    rf"|(?P<split>{_SPLIT})(?![a-z])(?:[:=] ?(?P<bare>{NUMBER})(?![\d./]))?)"
)
_EPOCH = re.compile(r"(?<![a-z_])epoch[\"' :=#\[]{0,4}(\d+)")
_HEADING = re.compile(r"(?<![a-z_])(?<![a-z] )epoch[ :#\[]{0,3}\d+( ?(/|of) ?\d+)?\W*$")
_PART_OF_EPOCH = re.compile(r"\b(batch|iter(ation)?|step)[ :=\[]{1,3}\d|\d\]? ?\[ ?\d+ ?/ ?\d+")
_FULL_BAR = re.compile(r"(\d+)/\1 ")
_BEST_SO_FAR = re.compile(r"(?<![a-z])(best|max|previous|improved?)(?![a-z]).*")


def read_epochs(lines: Iterable[str]) -> list[Point]:
    """Accuracies are fractions. One that the log puts in no split has no `train_` or `val_`.

    A value with a split and no name, as in `train=0.9`, is called `metric`.
    """
    points: list[Point] = []
    for line in map(str.lower, lines):
        if "namespace(" in line:
            continue
        values = _read_values(_BEST_SO_FAR.sub("", line))
        if _PART_OF_EPOCH.search(line):  # a running mean is not the epoch's
            values = {key: value for key, value in values.items() if key == "lr" or key.startswith("val_")}
        if epoch := _EPOCH.search(line):
            if values or _HEADING.search(line):
                add_point(points, {"epoch": float(epoch[1]), **values})
        elif points and values.keys() - points[-1].keys() and (_FULL_BAR.match(line) or "_" in "".join(values)):
            points[-1] |= values
    _to_fractions(points)
    _assign_splits(points)
    return [point for point in points if point.keys() - {"epoch", "lr", "speed", "time"}]


def add_point(points: list[Point], point: Point) -> None:
    """An epoch may take several lines. An earlier one that comes again, after a restart, undoes those after it."""
    if points and points[-1]["epoch"] == point["epoch"]:
        points[-1] |= point
        return
    if points and point["epoch"] < points[-1]["epoch"] and any(each["epoch"] == point["epoch"] for each in points):
        points[:] = [each for each in points if each["epoch"] < point["epoch"]]
    points.append(point)


def _read_values(line: str) -> Point:
    """A split's name holds for the values after it."""
    values: Point = {}
    nameless: Point = {}
    scope = ""
    for token in _TOKEN.finditer(line):
        if token["bare"]:
            nameless[f"{_split_of(token['split'])}_metric"] = float(token["bare"])
        elif token["split"]:
            scope = _split_of(token["split"])
        else:
            name = next(name for name in _NAMES if token[name])
            split = "" if name in ("lr", "speed", "time") else _split_of(token["suffix"] or scope)
            value = float(token["value"].replace(",", ".")) / (100 if token["percent"] else 1)
            values.setdefault(f"{split}_{name}".lstrip("_"), value / (int(token["total"] or 1) or 1))
    return values | nameless if "loss" in values else values  # beside a loss, `train=0.9` is no loss


def _split_of(word: str) -> str:
    return next((split for split, spellings in _SPLITS.items() if re.fullmatch(spellings, word)), "")


def _to_fractions(points: Sequence[Point]) -> None:
    """Errors become accuracies, and percentages become fractions."""
    for key in dict.fromkeys(key for point in points for key in point):
        name = key.rpartition("_")[2]
        if name not in ("accuracy", "top5", "error", "error5"):
            continue
        series = [point for point in points if key in point]
        scale = 100 if any(point[key] > 1 for point in series) else 1
        renamed = key.replace("error5", "top5").replace("error", "accuracy")
        if renamed != key and any(point[key] > 100 for point in series):
            continue  # an error of another kind
        for point in series:
            fraction = point.pop(key) / scale
            point.setdefault(renamed, round(fraction if renamed == key else 1 - fraction, 12))


def _assign_splits(points: Sequence[Point]) -> None:
    """A test split validates where no other does. Beside a validation value, one without a split is training's."""
    keys = {key for point in points for key in point}
    validates = any(key.startswith("val_") for key in keys)
    renamed = {key: f"val_{key[5:]}" for key in keys if key.startswith("test_") and not validates}
    keys |= set(renamed.values())
    renamed |= {key: f"train_{key}" for key in keys if key == "loss" or f"val_{key}" in keys}
    for point in points:
        for key in [key for key in point if key in renamed]:
            point.setdefault(renamed[key], point.pop(key))
