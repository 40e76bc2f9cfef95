"""One HTML file about a model, with every picture inside it."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from resattn.base.messages import printable
from resattn.base.outputs import write_output
from resattn.base.temporary import temporary_folder
from resattn.curves.history import read_history
from resattn.curves.learning_curves import choose_panels, draw_curves
from resattn.data.images import SMALL_SIDE, encode
from resattn.data.transform import to_pictures
from resattn.inference.evaluation.coverage import Coverage
from resattn.inference.evaluation.result import Evaluation
from resattn.inference.explain.heat_maps import Explainer
from resattn.inference.trained_model import TrainedModel, run_of
from resattn.model.metrics_file import METRICS
from resattn.plots.canvas import short
from resattn.plots.pictures import overlay_heat_map
from resattn.plots.score_plots import draw_calibration
from resattn.plots.tables import as_cell

_PAGE = Path(__file__).with_name("page")
_MOST_PAIRS, _MOST_FINDINGS, _LONGEST_SIDE = 10, 6, 320
_SMALLEST_SCALE = 0.55  # of a plot whose labels can still be read
_TITLES = {"top5": "top-5 accuracy", "map": "mAP", "r2": "R²"}
_TITLES |= {name: name.upper() for name in ("ap", "f1", "auc", "mae", "rmse")}


class Plot(NamedTuple):
    address: str
    least_width: int  # in pixels; on a narrower screen it scrolls
    returned: Any  # by the function that drew it


def write_report(model: TrainedModel, result: Evaluation, data: str, mistakes: int, path: Path) -> None:
    """The template escapes every text, and the page may load nothing and run no script but its own."""
    found, objective, transform = result.assessment, model.objective, model.spec.transform
    run, coverage = run_of(model.path), Coverage.of(result)
    wrong = np.flatnonzero(found.wrongness > 0).tolist()
    pairs = Counter((found.truth[at], found.prediction[at]) for at in wrong).most_common(_MOST_PAIRS)
    pages = Environment(loader=FileSystemLoader(_PAGE), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters.update(cell=_cell, metric=_title)
    cards, maps_name = _mistakes(model, result, result.worst_mistakes(mistakes))
    script = (_PAGE / "report.js").read_text(encoding="utf-8")
    page = pages.get_template("report.html").render(
        title=printable(run.name),
        facts={
            "Net": f"{model.spec.architecture.name}, at {transform.size[0]} × {transform.size[1]}",
            "Predicts": f"{len(objective.names):,} {objective.form.noun}",
            "Images": printable(f"{result.subject} of {data}"),
            "Model": printable(str(model.path)),
        },
        closing=result.closing,
        baseline_metric=result.score.metric.name,
        note=result.note,
        heading=result.heading,
        figures=_figures(result),
        curves=_curves(run if (run / METRICS).exists() else model.path),
        noun=objective.form.noun,
        table=(table := result.short_table()),
        left_out=len(found.table) - len(table),
        pictures={stem: _drawn(draw) for stem, draw in found.pictures.items()},
        pairs=[(*pair, count) for pair, count in pairs if count > 1],
        calibration=_drawn(partial(draw_calibration, *found.claims)) if found.claims else None,
        coverage=coverage,
        coverage_picture=_drawn(partial(coverage.draw, _title(coverage.metric))) if coverage else None,
        unknown_note=result.unknown_note,
        mistakes=cards,
        maps_name=maps_name,
        wrong=len(wrong),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_output("report", path, page.encode(errors="backslashreplace"))


def _cell(value: Any) -> str:
    """Every number passes through here, also NumPy's, which are not all floats to Python."""
    if not isinstance(value, float | np.floating):
        return as_cell(printable(value) if isinstance(value, str) else value)
    if 0 < abs(float(value)) < 1e-3:  # four decimals would leave one digit
        return f"{value:.2e}"
    return as_cell(None if np.isnan(value) else float(value))


def _title(metric: str) -> str:
    return _TITLES.get(metric, metric)


def _figures(result: Evaluation) -> dict[str, float]:
    """The metrics that say something, then the loss. The closing score's is left to stand beside its interval."""
    names = sorted(result.figures(), key=lambda name: name == "loss")
    return {name: result.values[name] for name in names if name != result.closing.score.metric.name}


def _curves(folder: Path) -> Plot | None:
    """Of the whole run, or as far as a checkpoint that was copied out of it knows. One point is no curve."""
    if not (folder / METRICS).exists() or len((history := read_history(folder)).points) < 2:
        return None
    history.name = short(history.name, 60)
    return _drawn(partial(draw_curves, [history], choose_panels([history], []), False))


def _mistakes(model: TrainedModel, result: Evaluation, worst: list[int]) -> tuple[list[dict[str, Any]], str]:
    """A card for each, and what their heat maps are called."""
    if not worst:
        return [], ""
    found, explainer, cards = result.assessment, Explainer(model), list[dict[str, Any]]()
    for batch in result.batches(worst):
        pictures = to_pictures(batch.asnumpy(), model.spec.transform)
        for picture, heat, subject in zip(pictures, *explainer(batch), strict=True):
            at = worst[len(cards)]
            findings = found.findings(at)
            is_obvious = any(each.is_wrong and each.text == subject == found.prediction[at] for each in findings)
            card = {
                "image": _shown(picture),
                "heat": _shown(overlay_heat_map(picture, heat)),
                "subject": None if is_obvious else subject,
                "findings": findings[:_MOST_FINDINGS],
                "more": len(findings[_MOST_FINDINGS:]),
                "file": result.split.name(at),
            }
            cards.append(card)
    return cards, explainer.title


def _drawn(draw: Callable[[Path], Any]) -> Plot:
    with temporary_folder() as folder:
        returned = draw(path := folder / "picture.svg")
        content = path.read_bytes()
    points = float(re.findall(rb'<svg [^>]*width="([\d.]+)pt"', content)[0])
    return Plot(_address("svg+xml", content), round(points * 4 / 3 * _SMALLEST_SCALE), returned)


def _shown(pixels: np.ndarray) -> str:
    (image := Image.fromarray(pixels)).thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    if min(image.size) <= SMALL_SIDE:
        return _address("png", encode(image, "PNG"))
    return _address("jpeg", encode(image, "JPEG", quality=85))


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
