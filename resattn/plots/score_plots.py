"""Pictures of how predictions compare with the truth."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm

from resattn.plots.canvas import COLOURS, new_figure, save, short, styled
from resattn.plots.pictures import MOST_CLASSES

_MOST_PANELS = 20


@styled
def draw_confusion(counts: Any, classes: Sequence[str], path: Path) -> None:
    """From a sparse matrix. Of more than a hundred classes, those with the most mistakes."""
    predicted, true = (np.asarray(counts.sum(axis=axis)).ravel() for axis in (0, 1))
    mistakes = predicted + true - 2 * counts.diagonal()
    shown = np.argsort(-mistakes, kind="stable")
    if len(classes) > MOST_CLASSES:
        shown = shown[(predicted + true)[shown] > 0][:MOST_CLASSES]
    shown = np.sort(shown)
    counts = counts[shown][:, shown].toarray()
    fractions = counts / np.maximum(true[shown, None], 1)
    numbered = len(shown) <= 25
    side = 2.5 + len(shown) * (0.42 if numbered else 0.135)
    figure = new_figure(side + 1, side)
    subset = f"The {len(shown)} most confused of {len(classes)} classes" if len(shown) < len(classes) else ""
    axes = figure.add_subplot(xlabel="predicted", ylabel="true", title=subset)
    # The square root lets a few mistakes show beside a full diagonal.
    figure.colorbar(
        axes.imshow(fractions, cmap="Blues", norm=PowerNorm(0.5, 0, 1)), shrink=0.6, label="fraction of the true class"
    )
    names = [short(classes[k]) for k in shown]
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8)
    axes.set_yticks(range(len(names)), names, fontsize=8)
    if numbered:
        for row, column in np.argwhere(counts):
            colour = "white" if fractions[row, column] > 0.4 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", fontsize=8, color=colour)
    else:
        axes.grid(alpha=0.12)
    save(figure, path, "evaluate")


@styled
def draw_precision_recall(truth: np.ndarray, probabilities: np.ndarray, tags: Sequence[str], path: Path) -> None:
    """A panel for each of the commonest tags."""
    from sklearn.metrics import precision_recall_curve

    counts = np.count_nonzero(truth > 0, axis=0)
    shown = sorted(k for k in np.argsort(-counts, kind="stable")[:_MOST_PANELS] if counts[k])
    figure, panels = _panels([f"{short(tags[k])} ({counts[k]})" for k in shown], "recall", "precision")
    for k, axes in zip(shown, panels, strict=True):
        known = truth[:, k] >= 0
        precision, recall, _ = precision_recall_curve(truth[known, k], probabilities[known, k])
        axes.step(recall, precision, where="post", color=COLOURS[0])
        axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    save(figure, path, "evaluate")


@styled
def draw_predicted_vs_true(truth: np.ndarray, predicted: np.ndarray, names: Sequence[str], path: Path) -> None:
    """A panel for each of the first quantities."""
    figure, panels = _panels(list(map(short, names[:_MOST_PANELS])), "true", "predicted")
    for true, values, axes in zip(truth.T, predicted.T, panels, strict=False):
        axes.plot([true.min(), true.max()], [true.min(), true.max()], color="grey", linewidth=1)
        area = np.clip(4000 / len(true), 8, 30)
        axes.scatter(true, values, s=area, alpha=0.6, linewidths=0, color=COLOURS[0], rasterized=True)
        axes.locator_params(nbins=4)  # or long numbers run into each other
    save(figure, path, "evaluate")


@styled
def draw_calibration(probabilities: np.ndarray, is_correct: np.ndarray, path: Path) -> float:
    """A reliability diagram in ten bins. Returns the expected calibration error (Guo et al., arXiv 1706.04599)."""
    bins = np.clip(np.nan_to_num(probabilities) * 10, 0, 9).astype(np.uint8)
    counts, predicted, true = (np.bincount(bins, weights, 10) for weights in (None, probabilities, is_correct))
    used = counts > 0
    figure = new_figure(4.6, 4.9)
    above, below = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    above.plot([0, 1], [0, 1], color="grey", linewidth=1, linestyle="--")
    above.plot(predicted[used] / counts[used], true[used] / counts[used], "o-", color=COLOURS[0], clip_on=False)
    above.set(xlim=(0, 1), ylim=(0, 1), ylabel="observed frequency")
    above.grid(alpha=0.25)
    bars = below.bar(np.arange(10) / 10 + 0.05, counts, 0.09, color=COLOURS[5])
    below.bar_label(bars, [f"{count:,}" if count else "" for count in counts], fontsize=7)
    below.set(xlabel="predicted probability", ylabel="cases", yticks=[], ylim=(0, 1.35 * counts.max()))
    save(figure, path, "evaluate")
    return float(np.abs(predicted - true).sum() / counts.sum())


def _panels(titles: Sequence[str], xlabel: str, ylabel: str) -> tuple[Any, list[Any]]:
    rows = max(1, -(-len(titles) // 4))
    columns = max(1, -(-len(titles) // rows))
    figure = new_figure(max(3 * columns, 4.5), 2.6 * rows + 1)
    figure.supxlabel(xlabel)
    figure.supylabel(ylabel)
    return figure, [figure.add_subplot(rows, columns, at, title=title) for at, title in enumerate(titles, 1)]
