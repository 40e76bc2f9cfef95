"""One HTML file about a model, with every picture inside it."""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from resattn.data.images import SMALL_SIDE, encode
from resattn.data.remarks import printable
from resattn.inference.coverage import Coverage
from resattn.inference.evaluation import Evaluation
from resattn.inference.heat_maps import Explainer
from resattn.inference.trained_model import TrainedModel, run_of
from resattn.metrics_file import METRICS
from resattn.outputs import write_output
from resattn.plots.canvas import short
from resattn.plots.history import read_history
from resattn.plots.learning_curves import choose_panels, draw_curves
from resattn.plots.pictures import overlay_heat_map
from resattn.plots.score_plots import draw_calibration
from resattn.plots.tables import as_cell
from resattn.temporary import temporary_folder
from resattn.training.loaders import to_pictures

_PAGE = Path(__file__).with_name("page")
_MOST_PAIRS, _LONGEST_SIDE = 10, 320


def write_report(model: TrainedModel, result: Evaluation, data: str, mistakes: int, path: Path) -> None:
    """The template escapes every text, and the page may load nothing and run no script but its own."""
    found, objective, transform = result.assessment, model.objective, model.spec.transform
    run, coverage = run_of(model.path), Coverage.of(result)
    wrong = np.flatnonzero(found.wrongness > 0).tolist()
    pairs = Counter((found.truth[at], found.prediction[at]) for at in wrong).most_common(_MOST_PAIRS)
    pages = Environment(loader=FileSystemLoader(_PAGE), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters["cell"] = as_cell
    script = (_PAGE / "report.js").read_text(encoding="utf-8")
    page = pages.get_template("report.html").render(
        title=printable(run.name),
        facts={
            "Net": f"{model.spec.architecture.name}, at {transform.size[0]} × {transform.size[1]}",
            "Targets": f"{len(objective.names):,} {objective.form.noun}",
            "Scored on": printable(f"{result.subject} of {data}"),
            "Model": printable(str(model.path)),
        },
        figures={name: result.values[name] for name in result.figures()},
        closing=list(map(printable, result.closing.lines)),
        note=f"{result.note} {result.heading}".strip(),
        curves=_curves(run if (run / METRICS).exists() else model.path),
        noun=objective.form.noun,
        table=(table := result.short_table()),
        left_out=len(found.table) - len(table),
        pictures={stem: _drawn(draw)[0] for stem, draw in found.pictures.items()},
        pairs=[(*pair, count) for pair, count in pairs if count > 1],
        calibration=_drawn(partial(draw_calibration, *found.claims)) if found.claims else None,
        coverage=coverage,
        coverage_picture=_drawn(coverage.draw)[0] if coverage else None,
        unknown_note=printable(result.unknown_note),
        mistakes=_mistakes(model, result, result.worst_mistakes(mistakes)),
        wrong=len(wrong),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_output("report", path, page.encode(errors="backslashreplace"))


def _curves(folder: Path) -> str | None:
    """Of the whole run, or as far as a checkpoint that was copied out of it knows. One point is no curve."""
    if not (folder / METRICS).exists() or len((history := read_history(folder)).points) < 2:
        return None
    history.name = short(history.name, 60)
    return _drawn(partial(draw_curves, [history], choose_panels([history], []), False))[0]


def _mistakes(model: TrainedModel, result: Evaluation, worst: list[int]) -> list[dict[str, Any]]:
    if not worst:
        return []
    found, explainer, seen = result.assessment, Explainer(model), list[dict[str, Any]]()
    for batch in result.batches(worst):
        pictures = to_pictures(batch.asnumpy(), model.spec.transform)
        for picture, heat, subject in zip(pictures, *explainer(batch), strict=True):
            seen.append({"image": _shown(picture), "heat": _shown(overlay_heat_map(picture, heat)), "subject": subject})
    return [
        {
            **own,
            "file": printable(result.split.name(at)),
            "truth": found.truth[at],
            "prediction": found.prediction[at],
            "confidence": None if np.isnan(found.confidence[at]) else found.confidence[at],
        }
        for at, own in zip(worst, seen, strict=True)
    ]


def _drawn(draw: Callable[[Path], Any]) -> tuple[str, Any]:
    """The picture's address, and whatever drawing it returned."""
    with temporary_folder() as folder:
        returned = draw(path := folder / "picture.svg")
        return _address("svg+xml", path.read_bytes()), returned


def _shown(pixels: np.ndarray) -> str:
    (image := Image.fromarray(pixels)).thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    if min(image.size) <= SMALL_SIDE:
        return _address("png", encode(image, "PNG"))
    return _address("jpeg", encode(image, "JPEG", quality=85))


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
