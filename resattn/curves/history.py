"""Read a run's history from our logs and `metrics.jsonl`, the 2019 script's logs, or another program's."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from resattn.base.errors import EngineError
from resattn.curves.log_lines import NUMBER, Point, add_point, read_epochs
from resattn.model.metrics_file import METRICS

# The 2019 script's first versions logged neither speed nor learning rate.
_OURS = re.compile(
    rf"(?:\[Epoch (?P<epoch>\d+)\]|Step \d+, epoch (?P<unfinished>\d+):) "
    rf"train metric: (?P<train_metric>{NUMBER}), train loss: (?P<train_loss>{NUMBER}) \| "
    rf"(?:val (?P<name>\S+): (?P<val_metric>{NUMBER}), val loss: (?P<val_loss>{NUMBER}), )?"
    rf"(?:speed: (?P<speed>{NUMBER}) samples/s ?[|,] )?(?:learning rate: (?P<lr>{NUMBER}), )?time: (?P<time>{NUMBER})",
    re.IGNORECASE,
)
_WITHOUT_STEPS = re.compile(  # the log of a linear probe
    rf"Before the first step: val (?P<name>\w+): (?P<metric>{NUMBER}), val loss: (?P<loss>{NUMBER})"
)
MASK_STATISTIC = r"mask\d+_(?:mean|std)"  # from --log-masks
_ORDER = ("epoch", "train_metric", "train_loss", "val_metric", "val_loss", "speed", "lr", "time")
# For files that do not say which way is better.
_LOWER, _HIGHER = ("loss", "mae", "mse", "rmse"), ("accuracy", "top5", "map", "f1", "auc", "kappa", "r2")


@dataclass
class History:
    """Each point has `epoch` (as in the log), whatever was measured and, if the log has times, `run_time`."""

    name: str
    points: list[Point]
    finished: bool = False
    notes: list[str] = field(default_factory=list)
    better: dict[str, str] = field(default_factory=dict)  # "lower" or "higher", with the headline metric first
    first_epoch: int = 0  # some programs count from 1

    def series(self, key: str) -> list[Point]:
        return [point for point in self.points if key in point]

    def measured(self) -> list[str]:
        return list(dict.fromkeys(key for point in self.points for key in point))

    @property
    def headline(self) -> str:
        """The metric that the run is judged by."""
        keys = self.measured()
        validated = [key[4:] for key in keys if key.startswith("val_")]
        names = [*self.better, *validated, *(name for name in (*_HIGHER, *_LOWER) if {name, f"train_{name}"} & {*keys})]
        return next((name for name in names if name != "loss"), "loss" if names else "accuracy")

    def key_of(self, metric: str) -> str:
        """That of its validation, or else of a value under this very name, such as a callback's, in any case."""
        keys = {key.lower(): key for key in self.measured()}
        return keys.get(f"val_{metric}".lower()) or keys.get(metric.lower(), f"val_{metric}")

    def has_no_direction(self, metric: str) -> bool:
        """Whether neither more nor less is known to be better, as of a callback's value or the speed."""
        return metric.removeprefix("val_") not in (self.headline, *self.better, *_LOWER, *_HIGHER)

    def lower_is_better(self, metric: str) -> bool:
        """An unknown metric counts as lower-is-better if it moves with the loss."""
        metric = metric.removeprefix("val_")
        if metric in (*self.better, *_LOWER, *_HIGHER):
            return self.better.get(metric, "lower" if metric in _LOWER else "higher") == "lower"
        points = [point for point in self.series(f"val_{metric}") if "val_loss" in point]
        moves = [points[-1][key] - points[0][key] for key in (f"val_{metric}", "val_loss") if points]
        return bool(moves) and moves[0] * moves[1] > 0


def runs_in(folder: Path) -> list[Path]:
    """The runs in a folder of runs, oldest first, which for a grid is the order of its file. A run itself has none."""
    files = [] if (folder / METRICS).is_file() else folder.glob(f"*/{METRICS}")
    return [file.parent for file in sorted(files, key=lambda file: (file.stat().st_mtime, file))]


def read_history(path: Path) -> History:
    """From a log, a run's folder or its `metrics.jsonl`. A last line that is still being written is left out.

    A run that has only just begun has no points.
    """
    if path.is_dir():
        path = path / METRICS
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if path.suffix.lower() == ".jsonl":
        return _from_json_lines(path, text)
    history = _from_log(path.stem, text)
    if not history.points and not re.search(r"Batch size: |Namespace\(|[Oo]ptions: ", text) and text.strip():
        raise no_epochs(path)
    return history


def no_epochs(path: Path) -> EngineError:
    return EngineError(f"{path}: no epoch lines in it; is it a training log, in UTF-8, with a finished epoch?")


def with_all_metrics(path: Path) -> Path:
    """The folder of the run that wrote this log, if it lies in `runs` beside the logs or here."""
    for run in {*path.resolve().parent.parent.glob("runs/*/run.json"), *Path().glob("runs/*/run.json")}:
        with suppress(ValueError, KeyError):
            if Path(json.loads(run.read_bytes())["log"]).resolve() == path.resolve():
                return run.parent
    return path


def _from_json_lines(path: Path, text: str) -> History:
    history, lines = History(path.resolve().parent.name, []), text.split("\n")
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line) if line.strip() else None
            if record:
                point = {key: value for key, value in record.items() if type(value) in (int, float)}
                history.points.append(point | {"epoch": record["epochs_done"] - 1})
                history.finished, history.better = record["final"], dict(record.get("better", {}))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            if number < len(lines):
                raise EngineError(f"{path}: line {number} is not one of resattn's records") from error
    return history


def _from_log(name: str, text: str) -> History:
    lines = [" ".join(line.split()) for line in re.sub(r"\x1b\[[\d;]*m|\x08", "", text).split("\n")]
    if not _ends_whole(lines):
        lines.pop()
    history = History(name, [], finished="finish training" in text.lower())
    metric = "accuracy"
    with_next = zip(map(_OURS.search, lines), [*lines[1:], ""], strict=False)
    if ours := {match: next_line for match, next_line in with_next if match}:
        # A run shorter than an epoch, or one that never validates, has only lines for steps.
        for match in [match for match in ours if match["epoch"]] or ours:
            figures = match.groupdict() | {"epoch": match["epoch"] or match["unfinished"]}
            add_point(history.points, {key: float(figures[key]) for key in _ORDER if figures[key]})
            for statistic, value in re.findall(rf"val ({MASK_STATISTIC}): ({NUMBER})", ours[match]):
                history.points[-1][f"val_{statistic}"] = float(value)
        metric = next((match["name"].lower() for match in reversed(ours) if match["name"]), "metric")
    elif history.finished and (probe := _WITHOUT_STEPS.search(text)):
        metric = probe["name"].lower()
        history.points = [{"epoch": -1, "val_metric": float(probe["metric"]), "val_loss": float(probe["loss"])}]
    else:
        history.points = read_epochs(lines)
        counts_from_one = history.points and history.points[0]["epoch"] == 1 and "[epoch" not in text.lower()
        if {"accuracy", "val_accuracy"} & {*history.measured()}:
            history.better = {"accuracy": "higher"}
        history.first_epoch = 1 if counts_from_one else 0
    if end := re.search(r"Finish training\. (Max|Min) (\S+): ", text, re.IGNORECASE):
        history.better = {end[2].lower(): "higher" if end[1].lower() == "max" else "lower"}
    _name_metric(history, metric, text)
    if history.series(history.headline):
        history.notes.append(
            f"{name}: the log does not say whether its {history.headline} is training's or validation's"
        )
    elapsed = 0.0
    for point in history.series("time"):
        point["run_time"] = elapsed = elapsed + point["time"]
    return history


def _ends_whole(lines: list[str]) -> bool:
    """A last line without its newline is whole if it looks like an earlier one, to the decimals of its last number."""
    if re.search(r"(val loss.* time: \d+\.\d|time: \d+\.\d{6})$", lines[-1], re.IGNORECASE):
        return True

    def shape(line: str) -> str:
        return re.sub(r"\d+", "0", re.sub(r"(?<=\.)\d+$", lambda decimals: "#" * len(decimals[0]), line))

    return bool(lines[-1]) and shape(lines[-1]) in map(shape, lines[:-1])


def _name_metric(history: History, metric: str, text: str) -> None:
    """The 2019 script and GluonCV's CIFAR scripts do not name their train metric."""
    is_ours = re.search(r"Options: seed=|Non-default options: ", text, re.IGNORECASE)
    if metric == "accuracy" and not is_ours and _train_metric_is_no_accuracy(history, text):
        history.notes.append(
            f"{history.name}: its train metric is no accuracy (an RMSE under mix-up), so it is left out"
        )
        for point in history.points:
            point.pop("train_metric", None)
    history.points = [
        {key.replace("_metric", f"_{metric}"): value for key, value in point.items()} for point in history.points
    ]


def _train_metric_is_no_accuracy(history: History, text: str) -> bool:
    """Such a log may not say that it mixes, so its values are judged as well."""
    if not (points := history.series("train_metric")):
        return False
    if re.search(r"mix_?-?up", history.name, re.IGNORECASE) or re.search(
        r"\b(mix_?up=(1|True)|epsilon=0?\.0*[1-9])", text
    ):
        return True
    highest, last = max(point["train_metric"] for point in points), points[-1]
    # An RMSE of probabilities stays below 0.33, and falls while the validation accuracy climbs far above it.
    return highest > 1 or (highest < 0.33 and last.get("val_metric", 0) > last["train_metric"] + 0.2)
