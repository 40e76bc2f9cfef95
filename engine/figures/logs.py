"""Read a run's history from our logs and `metrics.jsonl`, the 2019 script's logs, or GluonCV's."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from engine.errors import EngineError

_NUMBER = r"([-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))"
_OURS = re.compile(
    rf"\[Epoch (\d+)\] train metric: {_NUMBER}, train loss: {_NUMBER} \| val (\S+): {_NUMBER}, val loss: {_NUMBER}, "
    rf"speed: {_NUMBER} samples/s \| learning rate: {_NUMBER}, time: {_NUMBER}",
    re.IGNORECASE,
)
_GLUONCV = re.compile(rf"\[Epoch (\d+)\] train={_NUMBER} val={_NUMBER} loss={_NUMBER} time: {_NUMBER}", re.IGNORECASE)
Point = dict[str, float]


@dataclass
class History:
    """Each point has `epoch` (counted from 0, as in the log), `run_time` and whatever was measured."""

    name: str
    points: list[Point]
    finished: bool = False
    notes: list[str] = field(default_factory=list)

    def series(self, key: str) -> list[Point]:
        return [point for point in self.points if key in point]

    def measured(self) -> list[str]:
        return list(dict.fromkeys(key for point in self.points for key in point))


def read_history(path: Path) -> History:
    """From a log, a run's folder or its `metrics.jsonl`. A last line that is still being written is left out."""
    if path.is_dir():
        path = path / "metrics.jsonl"
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if path.suffix.lower() == ".jsonl":
        return _from_json_lines(path, text)
    history = _from_log(path.stem, text)
    if not history.points and not re.search(r"Batch size: |Namespace\(|Options: ", text) and text.strip():
        raise EngineError(f"{path}: no epoch lines in it; is it a training log, in UTF-8?")
    return history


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
                history.finished = record["final"]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            if number < len(lines):
                raise EngineError(f"{path}: line {number} is not one of resattn's records") from error
    return history


def _from_log(name: str, text: str) -> History:
    points: dict[float, Point] = {}
    lines = [" ".join(line.split()) for line in text.split("\n")]
    # Our time has one decimal and GluonCV's six, so a last line without its newline may still be whole.
    if not re.search(r"(learning rate.* time: \d+\.\d|time: \d+\.\d{6}|^Finish.*)$", lines[-1], re.IGNORECASE):
        lines.pop()
    for line in lines:
        if ours := _OURS.search(line):
            metric = ours[4].lower()
            keys = ["epoch", f"train_{metric}", "train_loss", f"val_{metric}", "val_loss", "speed", "lr", "time"]
            point = dict(zip(keys, map(float, ours.groups()[:3] + ours.groups()[4:]), strict=True))
        elif theirs := _GLUONCV.search(line):
            point = dict(
                zip(
                    ["epoch", "train_accuracy", "val_accuracy", "train_loss", "time"],
                    map(float, theirs.groups()),
                    strict=True,
                )
            )
        else:
            continue
        points = (
            {epoch: each for epoch, each in points.items() if epoch < point["epoch"]}
            if point["epoch"] in points
            else points
        )
        points[point["epoch"]] = point
    history = History(name, list(points.values()), finished="finish training" in text.lower())
    elapsed = 0.0
    for point in history.points:
        point["run_time"] = elapsed = elapsed + point["time"]
    if not re.search(r"Options: seed=", text, re.IGNORECASE) and _train_metric_is_no_accuracy(history, text):
        history.notes.append(f"{name}: its train metric is no accuracy (an RMSE under mix-up), so it is left out")
        for point in history.points:
            point.pop("train_accuracy", None)
    return history


def _train_metric_is_no_accuracy(history: History, text: str) -> bool:
    """Such a log may not say that it mixes, so its values are judged as well."""
    if re.search(r"mix_?-?up", history.name, re.IGNORECASE) or re.search(
        r"\b(mix_?up=(1|True)|epsilon=0?\.0*[1-9])", text
    ):
        return True
    both = history.series("train_accuracy")
    if any(point["train_accuracy"] > 1 for point in both):
        return True
    # An RMSE of probabilities stays below 0.33, and falls while the validation accuracy climbs far above it.
    return (
        bool(both)
        and all(p["train_accuracy"] < 0.33 for p in both)
        and both[-1]["val_accuracy"] > both[-1]["train_accuracy"] + 0.2
    )
