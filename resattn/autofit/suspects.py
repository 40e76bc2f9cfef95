"""The images of a set that deserve a second look: doubtful labels, copies and outliers."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from resattn.autofit.cross_validation import losses
from resattn.autofit.frozen_backbone import FrozenBackbone, choose_backbone
from resattn.autofit.outliers import outlier_scores
from resattn.base.errors import EngineError
from resattn.config.parsing import configure
from resattn.config.train_config import Config
from resattn.data.images import as_viewed, open_image
from resattn.data.records.record_files import has_records
from resattn.data.split import Split
from resattn.data.splits.copies import group_copies
from resattn.data.splits.neighbours import spread
from resattn.data.splits.related import Images, has_many_relatives
from resattn.distributed.cluster import Cluster
from resattn.distributed.startup import choose_device
from resattn.inference.evaluation.eval_data import records_of
from resattn.model.checkpoint import DamagedError, find_checkpoint, read_checkpoint
from resattn.model.spec import ModelSpec
from resattn.training.run_data import open_data

# From the strongest sign of a fault to the weakest, which is also their order in the list.
FINDINGS = {
    "conflict": "copies with different labels",
    "label": "labels that a cross-validated probe disagrees with",
    "leak": "copies in different splits",
    "duplicate": "copies within a split",
    "outlier": "images unlike any other",
}
_ON_THE_SHEET, _SCENES_SHOWN, _OF_A_SCENE = 48, 4, 4


@dataclass(frozen=True)
class Suspect:
    file: str
    split: str
    findings: list[str]
    label: str
    prediction: str  # by a head that never saw this image or a related one
    loss: float
    copy_of: str


@dataclass(frozen=True)
class Audit:
    backbone: str
    images: int
    suspects: list[Suspect]  # the most suspect first
    places: list[tuple[Split, int]]  # each suspect's split, and its position there
    groups: int  # of related images
    group_of: list[int]  # each suspect's
    scenes: list[list[tuple[Split, int]]]  # a few of those, if they matter

    def draw(self, path: Path) -> None:
        """The first few of each finding, and then the scenes."""
        from resattn.plots.canvas import short
        from resattn.plots.pictures import draw_captioned

        by_finding, shown = defaultdict(list), Counter[tuple[str, int]]()
        for number, suspect in enumerate(self.suspects):
            key = suspect.findings[0], self.group_of[number]
            shown[key] += 1
            if shown[key] <= (2 if suspect.copy_of else 1):  # or one burst would fill the sheet
                by_finding[suspect.findings[0]].append(number)
        turns = sorted((turn, number) for numbers in by_finding.values() for turn, number in enumerate(numbers))
        images, captions = [], []
        for number in sorted(number for _, number in turns[:_ON_THE_SHEET]):
            suspect, (split, position) = self.suspects[number], self.places[number]
            images.append(as_viewed(open_image(split.image(position))))
            doubt = f"\npredicted {short(suspect.prediction, 17)}" if "label" in suspect.findings else ""
            name = _end_of(suspect.file)
            captions.append(f"{number + 1}. {', '.join(suspect.findings)}\n{name}\nis {short(suspect.label)}{doubt}")
        title = "The most suspect images" if images else "Nothing is suspect"
        for number, scene in enumerate(self.scenes, 1):
            images += [as_viewed(open_image(split.image(position))) for split, position in scene]
            captions += [f"scene {number}\n{_end_of(split.name(position))}" for split, position in scene]
        title += f"; then {len(self.scenes)} of the {self.groups} scenes or groups" if self.scenes else ""
        draw_captioned(images, captions, title, path, "audit")


def _end_of(file: str) -> str:
    from resattn.plots.canvas import short

    return name if len(name := short(file, 4096)) <= 26 else f"…{name[-25:]}"


def audit(given: dict[str, Any]) -> Audit:
    """`given` are training options, which name the data and may choose the backbone."""
    config = configure(Config, None, given, {"pretrained": "auto"})
    if os.path.exists(config.data) and not has_records(config.data):
        given = _options_of_run(config.data, given) | {name: value for name, value in given.items() if name != "data"}
        config = configure(Config, None, given, {"pretrained": "auto"})
    cluster = Cluster(choose_device(config.device))
    dataset = open_data(replace(config, init_from="", new_head=False), cluster)  # whatever the backbone has seen
    config = configure(Config, None, given, {**choose_backbone(dataset, cluster, given), "epochs": 0})
    return _audit(FrozenBackbone(config, dataset, cluster))


def _options_of_run(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """The run's set, and the published backbone that it started from. Its own weights have learnt the wrong labels."""
    try:
        checkpoint = read_checkpoint(find_checkpoint(name))
    except DamagedError:
        raise
    except EngineError:
        raise EngineError(
            f"{name}: audit takes a run or a packed set; first run `resattn im2rec PREFIX` on it"
        ) from None
    task = ModelSpec.of(checkpoint).objective.form.task
    options, stored = {"data": records_of(checkpoint.path, checkpoint.info), "task": task}, checkpoint.info["options"]
    if stored.get("pretrained") == "auto" and not given.keys() & {"model", "pretrained", "init_from"}:
        options |= {key: stored[key] for key in ("model", "input_size")}
    return options


def _audit(backbone: FrozenBackbone) -> Audit:
    """All splits together, since a wrong label in validation misleads as much."""
    splits, objective = backbone.dataset.splits, backbone.objective
    places = [(name, position) for name, split in splits.items() for position in range(len(split))]
    features = np.concatenate(list(map(backbone.features.of, splits.values())))
    labels = np.concatenate([split.labels for split in splits.values()])
    images = Images.of(*splits.values(), features=features)
    copies = group_copies(images.hashes, images.copy_radius)
    unmirrored = group_copies(images.hashes, images.copy_radius, mirrored=False)
    # A related image would vouch for a wrong label.
    probing = backbone.cross_validation(features, labels, images.hashes, images.groups)
    probing.predict_all()
    assessment = objective.assess(objective.kept(probing.logits, probing.targets), labels)
    loss, outlier_score = losses(objective, probing.logits, probing.targets), outlier_scores(features, copies)
    findings: dict[int, list[str]] = defaultdict(list)
    partners: dict[int, str] = {}
    for image, finding, partner in _among_copies(copies, unmirrored, assessment.truth, [name for name, _ in places]):
        findings[image].append(finding)
        partners.setdefault(image, splits[places[partner][0]].name(places[partner][1]))
    for finding, marked in ("label", objective.doubts(assessment)), ("outlier", outlier_score > 0):
        for image in np.flatnonzero(marked).tolist():
            findings[image].append(finding)
    # Copies stand side by side, and in each finding the worse image comes first.
    within = dict.fromkeys(FINDINGS, copies) | {"label": -loss, "outlier": -outlier_score}
    for found in findings.values():
        found.sort(key=list(FINDINGS).index)
    worst = {image: found[0] for image, found in findings.items()}
    ranked = sorted(worst, key=lambda at: (list(FINDINGS).index(worst[at]), within[worst[at]][at], -loss[at]))
    suspects = []
    for image in ranked:
        name, position = places[image]
        verdict = assessment.truth[image], assessment.prediction[image], float(loss[image]), partners.get(image, "")
        suspects.append(Suspect(splits[name].name(position), name, findings[image], *verdict))
    located = [(splits[name], position) for name, position in places]
    scenes = [[located[image] for image in scene] for scene in _sample_scenes(images.groups)]
    count, group_of = images.groups.max() + 1, images.groups[ranked].tolist()
    return Audit(str(backbone), len(places), suspects, [located[at] for at in ranked], count, group_of, scenes)


def _sample_scenes(groups: np.ndarray) -> list[np.ndarray]:
    """Some images of a few groups, from the largest to the smallest. None, unless many images have relatives."""
    sizes = np.bincount(groups)
    if not has_many_relatives(len(sizes), len(groups)):
        return []
    by_size = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > 1)]
    return [np.flatnonzero(groups == group)[:_OF_A_SCENE] for group in spread(by_size, _SCENES_SHOWN)]


def _among_copies(
    copies: np.ndarray, unmirrored: np.ndarray, labels: Sequence[str], splits: list[str]
) -> Iterator[tuple[int, str, int]]:
    """Each image that has a copy, with a finding and the copy that shows it. A mirror image may have another label."""
    found = [*_differing("conflict", unmirrored, labels), *_differing("leak", copies, splits)]
    yield from found
    explained = {image for image, _, _ in found}
    for members in _sets_of(copies):
        yield from ((image, "duplicate", members[image == members[0]]) for image in members if image not in explained)


def _differing(finding: str, copies: np.ndarray, facts: Sequence[str]) -> Iterator[tuple[int, str, int]]:
    for members in _sets_of(copies):
        examples = {facts[image]: image for image in members}
        for image in members if len(examples) > 1 else []:
            yield image, finding, next(other for fact, other in examples.items() if fact != facts[image])


def _sets_of(copies: np.ndarray) -> list[list[int]]:
    sets = defaultdict(list)
    for image in np.flatnonzero(np.bincount(copies)[copies] > 1).tolist():
        sets[copies[image]].append(image)
    return list(sets.values())
