"""Predictions for image files: a row for each, as `predict` prints them."""

from typing import Any

import numpy as np

from resattn.base.errors import EngineError
from resattn.inference.image_files import ImageFiles
from resattn.inference.trained_model import TrainedModel


def predict_files(model: TrainedModel, files: ImageFiles, top_k: int, uncertain_first: bool) -> list[dict[str, Any]]:
    """Each row has `file`, `top` and `unknown`, which is None if the model has no threshold."""
    objective = model.objective
    if uncertain_first and not objective.has_uncertainty and not model.detector:
        raise EngineError(
            f"{model.path}: real numbers have no probability, so only the score for unknown images can order them; "
            "first run `resattn threshold`"
        )
    rows: list[dict[str, Any]] = []
    uncertainties: list[Any] = []
    for batch in model.batches(files):
        logits, scores = model.logits_and_unknown_scores(batch)
        predictions = objective.predict(logits)
        uncertainties.append(objective.uncertainty(predictions) if objective.has_uncertainty else scores)
        for at, prediction in enumerate(predictions):
            top = [
                {objective.item: name, objective.quantity: value} for name, value in objective.show(prediction, top_k)
            ]
            unknown = None if scores is None else bool(scores[at] > 0)
            rows.append({"file": str(files.read[len(rows)]), "top": top, "unknown": unknown})
    if uncertain_first:
        return [rows[at] for at in np.argsort(-np.concatenate(uncertainties), kind="stable")]
    return rows
