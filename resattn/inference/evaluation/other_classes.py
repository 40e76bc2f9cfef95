"""What a model makes of images whose class it was not trained on."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from resattn.base.messages import counted, some
from resattn.distributed.cluster import Cluster
from resattn.inference.evaluation.eval_data import Chosen
from resattn.inference.trained_model import TrainedModel
from resattn.training.loaders import make_loader


@dataclass(frozen=True)
class OtherClasses:
    rows: list[dict[str, Any]]  # one for each image, with the columns of `Evaluation.rows`

    def table(self) -> list[dict[str, Any]]:
        """A row for each class. `unknown` counts its flagged images, and is None if the model has no threshold."""
        by_class = defaultdict(list)
        for row in self.rows:
            by_class[row["truth"]].append(row)
        return [
            {
                "class": name,
                "images": len(rows),
                "unknown": _flagged(rows),
                "mostly_predicted": Counter(row["prediction"] for row in rows).most_common(1)[0][0],
            }
            for name, rows in sorted(by_class.items())
        ]

    def __str__(self) -> str:
        names, flagged = sorted({row["truth"] for row in self.rows}), _flagged(self.rows)
        start = f"Not scored: {counted(len(self.rows), 'image')} of classes that the model lacks ({some(names)})"
        if flagged is None:
            return f"{start}. It can flag them as unknown once it has a threshold; see `resattn threshold`."
        seen = sum(row["seen"] for row in self.rows)
        caveat = f" It was trained on {seen} of them under another label." if seen else ""
        return f"{start}, of which it flagged {flagged} as unknown.{caveat}"


def predict_other_classes(model: TrainedModel, cluster: Cluster, chosen: Chosen, seen: np.ndarray) -> OtherClasses:
    objective, split = model.objective, chosen.split
    loader = make_loader(chosen.dataset, model.batch_size, cluster, model.spec.transform)
    own = []
    for images, _ in loader.validation(split):
        logits, scores = model.logits_and_unknown_scores(images)
        for at, prediction in enumerate(objective.predict(logits)):
            name, value = objective.show(prediction, 1)[0]
            confidence = value if objective.gives_probabilities else None
            own.append((name, confidence, None if scores is None else bool(scores[at] > 0)))
        cluster.note_progress()
    answers = [answer for message in cluster.gather(json.dumps(own).encode()) for answer in json.loads(message)]
    return OtherClasses(
        [
            {
                "file": split.name(at),
                "truth": chosen.dataset.classes[split.labels[at]],
                "prediction": name,
                "confidence": confidence,
                "loss": None,
                "seen": int(seen[at]),
                "unknown": unknown,
            }
            for at, (name, confidence, unknown) in enumerate(answers)
        ]
    )


def _flagged(rows: list[dict[str, Any]]) -> int | None:
    return None if rows[0]["unknown"] is None else sum(row["unknown"] for row in rows)
