"""`fit` with and without its attention head on small defects: the score on new parts, and where the heat maps peak.

The folder named by EVIDENCE_SETS has git clones of the repositories in SETS. Each round is another split of the
tiles. EVIDENCE_BUDGET adds a `fit` of each with that many minutes.
"""

import io
import os
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt

import resattn
from benchmarks.accuracy.evidence_sets import Example, ball_screws, circuit_boards, commutators, tiles, write_table
from benchmarks.harness import Bench, not_run, show

SETS = (
    "abin24/Magnetic-tile-defect-datasets.",
    "2Obe/BSData",
    "stoy95536/KolektorSDD_Yolov8_Datasets",
    "tangsanli5201/DeepPCB",
)
_NEAR = 16  # pixels of the net's input


def run(bench: Bench) -> None:
    if not (folder := os.environ.get("EVIDENCE_SETS")):
        not_run("fit on small defects", f"name a folder with clones of {', '.join(SETS)} in EVIDENCE_SETS")
        return
    tile_clone, screw_clone, commutator_clone, board_clone = (Path(folder, Path(name).name) for name in SETS)
    fits: dict[str, dict[str, Any]] = {"--head linear": {"head": "linear"}, "default": {}}
    _measure(bench, "ball screws", list(ball_screws(screw_clone)), fits)
    _measure(bench, "commutators", list(commutators(commutator_clone)), fits)
    _measure(bench, "circuit boards", list(circuit_boards(board_clone)), fits, task="multilabel")
    if budget := os.environ.get("EVIDENCE_BUDGET"):
        fits[f"--budget {budget}"] = {"budget": float(budget)}
    splits = [_measure(bench, "tiles", list(tiles(tile_clone, seed + 1)), fits) for seed in range(bench.rounds)]
    for name in fits:
        for title, mean in zip(
            ("accuracy", "peaks, true class", "peaks, as drawn"),
            np.mean([each[name] for each in splits], axis=0),
            strict=True,
        ):
            show(f"tiles, {name}: mean {title}", [mean], 3)


def _measure(
    bench: Bench, title: str, examples: list[Example], fits: dict[str, dict[str, Any]], **packing: Any
) -> dict[str, tuple[float, float, float]]:
    new, found = [each for each in examples if each.is_new], {}
    given = write_table([each for each in examples if not each.is_new], bench.new_run())
    fresh = write_table(new, bench.new_run())
    for name, options in fits.items():
        with redirect_stdout(io.StringIO()):
            fitted = resattn.fit(given, save_dir=bench.new_run(), log_dir=bench.folder, **packing, **options)
            model = resattn.load(fitted)
            scored = model.evaluate(fresh)
        found[name] = value, of_truth, as_drawn = scored.score.value, *_peaks_near_defects(model, new)
        net, epochs = model.spec.architecture, model.info["options"]["epochs"]
        print(
            f"{title} ({len(examples) - len(new)} + {len(new)}), {name}: {net.name}, "
            f"{'attention' if net.has_attention_head else 'linear'} head, {epochs} epochs; {fitted.score}; "
            f"new images {value:.3f}; peaks at the defect {of_truth:.0%}, and {as_drawn:.0%} without --target",
            flush=True,
        )
    return found


def _peaks_near_defects(model: Any, examples: list[Example]) -> tuple[float, float]:
    """In the map of each defect's own class, and in the one that `explain` draws by default, against any defect."""
    by_label, size = defaultdict(list), model.spec.transform.size[::-1]
    anywhere: dict[str, np.ndarray] = {}
    for each in examples:
        for label, mask in each.masks.items():
            if mask:
                is_near = distance_transform_edt(np.asarray(mask.resize(size, Image.Resampling.BOX)) == 0) <= _NEAR
                by_label[label].append((each.image, is_near))
                anywhere[each.name] = anywhere.get(each.name, False) | is_near

    def hits(pairs: list[tuple[Image.Image, np.ndarray]], target: str | None) -> list[bool]:
        maps = model.explain([image for image, _ in pairs], target=target)
        return [is_near.flat[heat.argmax()] for heat, (_, is_near) in zip(maps, pairs, strict=True)]

    of_truth = [hit for label, pairs in by_label.items() for hit in hits(pairs, label)]
    as_drawn = hits([(each.image, anywhere[each.name]) for each in examples if each.name in anywhere], None)
    return float(np.mean(of_truth)), float(np.mean(as_drawn))
