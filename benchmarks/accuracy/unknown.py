"""How well `fit` flags unknown images, against the highest probability.

--data is a folder with class folders in `train` and in `val`, and with folders of other images in `foreign`.
"""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import resattn
from benchmarks.harness import Bench, show
from resattn.data.sources.folders import find_images
from resattn.training.probes.linear import dense_head

_BACKBONES = ("convnext_tiny", "mobilenetv3_large_100")


def run(bench: Bench) -> None:
    if not all((bench.data / name).is_dir() for name in ("train", "val", "foreign")):
        sys.exit(f"{bench.data}: give --data a folder that has train, val and foreign")
    for backbone in _BACKBONES:
        _measure(bench, backbone)


def _measure(bench: Bench, backbone: str) -> None:
    classes = sorted(path.name for path in (bench.data / "train").iterdir() if path.is_dir())
    whole = _fit(bench, backbone, classes)
    # Every fit has the same frozen backbone, so the features are computed once.
    own = {name: whole.embed(find_images(bench.data / "val" / name)) for name in classes}
    own_scores = _scores(whole, np.concatenate(list(own.values())))
    cut = np.quantile(own_scores[1], 0.95)  # on the validation images themselves, which favours the baseline
    show(f"{backbone}: % flagged of its own {len(own_scores[0])} images", [100 * float(np.mean(own_scores[0] > 0))], 1)
    for folder in sorted((bench.data / "foreign").iterdir()):
        ours, baseline = _scores(whole, whole.embed(folder))
        show(f"  % flagged of {len(ours)} {folder.name}", [100 * float(np.mean(ours > 0))], 1)
        show("    by the highest probability", [100 * float(np.mean(baseline > cut))], 1)
    aurocs, flagged = [], []
    for left_out in classes:
        known = [name for name in classes if name != left_out]
        features = np.concatenate([own[name] for name in (*known, left_out)])
        is_new = np.arange(len(features)) >= len(features) - len(own[left_out])
        scores = _scores(_fit(bench, backbone, known), features)
        aurocs.append([roc_auc_score(is_new, each) for each in scores])
        flagged.append(100 * np.mean(scores[0][is_new] > 0))
    ours, baseline = np.transpose(aurocs)
    show("  AUROC of a left-out class, the mean over the classes", [ours.mean()], 3)
    show("    by the highest probability", [baseline.mean()], 3)
    show("  AUROC of each left-out class", ours, 3)
    show("  % flagged of a left-out class, the mean over the classes", [np.mean(flagged)], 1)


def _fit(bench: Bench, backbone: str, classes: list[str]) -> "resattn.Model":
    folder = bench.new_run()
    for split in "train", "val":
        (folder / split).mkdir(parents=True)
        for name in classes:
            (folder / split / name).symlink_to(Path(bench.data, split, name))
    with redirect_stdout(io.StringIO()):
        return resattn.load(resattn.fit(folder, model=backbone, save_dir=f"{folder}-run", log_dir=bench.folder))


def _scores(model: "resattn.Model", features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ours and the baseline's, each higher for a less familiar image."""
    assert model.detector
    weight, bias = (parameter.data().asnumpy() for parameter in dense_head(model.build()))
    logits = features @ weight.T + bias
    return model.detector.scores(logits, features), -model.objective.predict(logits).max(axis=1)
