"""Selective prediction: a model's score when it answers only for the images that it is surest of."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from resattn.inference.evaluation.result import Evaluation
from resattn.objectives.score import Score, score_of_rows
from resattn.plots.canvas import COLOURS, new_figure, save, styled

COVERAGES = np.arange(20, 1, -1) / 20


@dataclass(frozen=True)
class Coverage:
    metric: str
    curves: dict[str, np.ndarray]  # by what leaves first, the metric at each of COVERAGES
    answered: float  # the fraction of the images that are not unknown
    score: Score | None  # on those, if some images are unknown

    @staticmethod
    def of(result: Evaluation) -> "Coverage | None":
        metric, rows = result.score.metric, result.score_rows
        summarize = metric.summarize or np.mean
        counts = np.ceil(COVERAGES * len(rows) - 1e-9).astype(int)
        curves = {}
        for name, doubts in ("least certain", result.uncertainty), ("least familiar", result.unknown_scores):
            if doubts is not None:
                surest_first = rows[np.argsort(doubts, kind="stable")]
                curves[name] = np.array([summarize(surest_first[:count]) for count in counts])
        if not curves:
            return None
        if result.unknown is None or not result.unknown.any():
            return Coverage(metric.name, curves, 1.0, None)
        if result.unknown.all():
            return Coverage(metric.name, curves, 0.0, None)
        answered = ~result.unknown
        groups = result.groups[answered]
        return Coverage(metric.name, curves, answered.mean(), score_of_rows(metric, rows[answered], groups))

    def table(self) -> list[tuple[float, ...]]:
        """A few points: the coverage, and each curve's value."""
        return [(COVERAGES[at], *(curve[at] for curve in self.curves.values())) for at in (0, 1, 2, 4, 10)]

    @styled
    def draw(self, title: str, path: Path) -> None:
        figure = new_figure(5.2, 4)
        axes = figure.add_subplot(xlabel="coverage: the images answered", ylabel=title)
        axes.xaxis.set_major_formatter("{x:.0%}")
        for colour, (name, curve) in zip(COLOURS, self.curves.items(), strict=False):
            axes.plot(COVERAGES, curve, color=colour, label=f"without the {name}")
        if self.score:
            axes.plot(self.answered, self.score.value, "o", color=COLOURS[-1], label="without the unknown")
        axes.grid(alpha=0.25)
        axes.legend()
        save(figure, path, "report")
