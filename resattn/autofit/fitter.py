"""From a packed set to a calibrated model. Every choice is made on the training images alone."""

import os
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from resattn.autofit import fine_tuning
from resattn.autofit.closing import Predictions, Validation
from resattn.autofit.cross_validation import FOLDS, losses
from resattn.autofit.fit_request import Request, resume_command, serves_fine_tuning
from resattn.autofit.frozen_backbone import FrozenBackbone, choose_backbone
from resattn.autofit.grouping import split_by_groups
from resattn.autofit.unknown_threshold import fit_threshold
from resattn.config.parsing import configure
from resattn.config.train_config import Config
from resattn.data.dataset import Dataset
from resattn.data.errors import DataError
from resattn.data.files import remove
from resattn.data.inspection import inspect_records
from resattn.data.pack import pack
from resattn.data.splits.hashes import hashes_of
from resattn.data.splits.related import has_many_relatives
from resattn.data.unlabelled import ConcatSplit
from resattn.distillation import Teacher
from resattn.distributed.cluster import Cluster
from resattn.distributed.startup import open_cluster
from resattn.errors import DivergedError, EngineError
from resattn.inference.ood_file import ask_for_threshold
from resattn.inference.trained_model import TrainedModel
from resattn.loop.run_folder import is_run_file
from resattn.objectives.registry import FORMS
from resattn.quiet import silenced_stdout
from resattn.score import Score
from resattn.train_cifar import train
from resattn.training.probe import weighted
from resattn.training.run_data import open_data

_FEWEST_TO_CALIBRATE = 20


@dataclass(frozen=True)
class FitResult:
    save_dir: Path
    data: Path
    score: Score  # the one to believe: on the validation images, or else out of fold
    cross_validated: Score | None  # on the training images, with `folds`
    note: str = ""  # what `score` leaves out
    summary: str = ""  # the closing lines, which say what it is on

    def __fspath__(self) -> str:
        return str(self.save_dir)


def run_fit(request: Request) -> FitResult:
    if os.environ.get("DMLC_ROLE") == "worker":
        raise EngineError("fit is one process; start it without a launcher, or launch `train` with its config.yaml")
    with request.claim_folder() as given:
        config = configure(Config, None, given, {"pretrained": "auto"})
        with open_cluster(config) as cluster:
            if request.packing is not None:
                pack(config.data, request.source, **request.packing)
            _check(config)
            dataset = open_data(config, cluster)
            return Fitter(dataset, given, cluster, request.folds, request.unknown_fraction).fit(request.deadline)


def _check(config: Config) -> None:
    findings = inspect_records(config.data, list(FORMS.values()), "" if config.task == "auto" else config.task)
    if findings.faults:
        raise DataError(f"{findings.faults[0]}; `resattn check` lists all faults")


def _say(line: str) -> None:
    print(line, flush=True)


class Fitter:
    """`given` are the user's options, which win over any choice."""

    def __init__(
        self, dataset: Dataset, given: Mapping[str, Any], cluster: Cluster, folds: int, unknown_fraction: float
    ) -> None:
        self._unknown_fraction = unknown_fraction
        self._dataset, self._given, self._cluster, self._folds = dataset, dict(given), cluster, folds
        _say("Checked: every image decodes")
        self._chosen = choose_backbone(dataset, cluster, given)
        self._backbone = FrozenBackbone(self._config(), dataset, cluster)
        _say(f"Backbone: {self._backbone}")
        _say(f"The net sees {self._backbone.field_of_view}; see --crop-mode")
        self._teacher = self._open_teacher()
        grouped = split_by_groups(self._backbone, Path(given["save_dir"]))
        self._dataset = dataset = grouped.dataset
        self._given["validate_on"] = dataset.validate_on
        self._backbone.use_split(dataset)
        features, groups = grouped.features, grouped.groups
        self._training = training = dataset.for_training()[0]
        seen = np.isin(groups, groups[dataset.seen_before.among(training)])
        # What only a teacher has seen still serves for choices, but for no score and no calibration.
        self._is_held_out = ~(seen | np.isin(groups, groups[dataset.seen_by_teacher.among(training)]))
        if folds > (units := len(set(groups[self._is_held_out]))):
            which = "" if self._is_held_out.all() else " that --init-from or --teacher has not seen"
            raise EngineError(f"--folds {folds} is more than the {units} distinct training images or groups{which}")
        self._validation = Validation(self._backbone, features, grouped.validation_groups)
        if not (self._is_held_out.any() or self._validation.has_unseen_images):
            cause = "the model would have seen every image, or a copy of it, so no score would be true"
            raise DataError(f"{dataset.prefix}: {cause}; validate on other images")
        self._probing = self._backbone.cross_validation(features, training.labels, hashes_of(training), groups, seen)
        if self._teacher:
            targets = self._teacher.blended_targets(training, ConcatSplit(training, dataset.unlabelled))
            self._probing.blended_targets = targets[: len(training)]
            if dataset.unlabelled:
                self._probing.unlabelled = self._backbone.features.of(dataset.unlabelled), targets[len(training) :]

    def fit(self, deadline: float | None) -> FitResult:
        """`deadline` is by `time.monotonic`. Without one there is no fine-tuning, unless `given` has a length."""
        probing = self._probing
        self._chosen["probe"] = probing.penalty
        if self._dataset.form.task == "multilabel":  # each tag is calibrated by itself, so a rare one needs all images
            probing.predict_all()
        line = f"Head: a linear probe with penalty {probing.penalty:g}"
        scored = self._is_held_out & probing.is_predicted
        on = "" if probing.is_predicted.all() else f" on {scored.sum()} images"
        _say(f"{line}; out of fold{on}, {self._score(probing.logits, scored)}" if scored.any() else line)
        if not self._is_held_out.all():
            _say(f"Out-of-fold scores leave out {np.sum(~self._is_held_out)} images that an earlier run has seen")
        scenes, images = probing.groups.max() + 1, len(probing.groups)
        if has_many_relatives(scenes, images):
            _say(f"Related images: the {images} training images show {scenes} scenes or groups, each kept in one fold")
        folder = Path(self._given["save_dir"])
        earlier = set(folder.iterdir())
        try:
            if fitted := self._fine_tune(deadline):
                return fitted
        except DivergedError:
            _say("No fine-tuning: it diverged; try a lower --lr")
        for path in filter(is_run_file, set(folder.iterdir()) - earlier):
            remove(path)
        return self._finish(None)[0]

    def _fine_tune(self, deadline: float | None) -> FitResult | None:
        """The fine-tuned run, unless the probe is the better model."""
        if not (trial := self._consider_fine_tuning(deadline)):
            return None
        (fitted, found), probing = self._finish(trial), self._probing
        head = probing.probe(np.ones_like(probing.seen)).fit(probing.penalty)
        tuned, probe = map(self._validation.on_new_scenes, (found, self._validation.of_head(head)))
        if not (tuned and probe):
            return fitted
        # Only a collapse counts. Picking the better of two close scores would flatter the one that is reported.
        if probe.clearly_beats(tuned):
            _say(f"Fine-tuning failed on the full set: it validates at {tuned}, and the probe at {probe}")
            return None
        _say(f"On {tuned.images} validation images it has {tuned}, and the probe has {probe}")
        return fitted

    def _on_the_same_scenes(self) -> list[str]:
        """A line about what the probe would score on more frames of the training scenes, if that is clearly more.

        Not for the user's groups: a patient's next scan is less like the earlier ones than those are like each other.
        """
        probing, scenes = self._probing, self._probing.groups.max() + 1
        scored = self._is_held_out & probing.is_predicted
        if self._training.groups is not None or not scored.any() or not has_many_relatives(scenes, len(scored)):
            return []
        within = probing.within_scenes()
        same = self._score(within.logits, self._is_held_out & within.is_predicted)
        is_higher = same.clearly_beats(self._score(probing.logits, scored))
        return [f"More images of the same {scenes} scenes would score {same}"] if is_higher else []

    def _open_teacher(self) -> Teacher | None:
        config, objective = self._backbone.config, self._backbone.objective
        if not config.teacher:
            return None
        _say("\n".join(self._dataset.notes))
        return Teacher(config.teacher, config.teacher_weight, objective, self._dataset, self._cluster)

    def _finish(self, trial: fine_tuning.Trial | None) -> tuple[FitResult, Predictions]:
        """Calibrate, train on all training images, and score: fine-tuned as in the trial, or else as a probe."""
        probing = self._probing
        logits, held = (trial.logits, trial.held) if trial else (probing.logits, probing.is_predicted)
        held = held & self._is_held_out
        fair = held & probing.is_fair
        calibration = self._calibrate(logits[fair], probing.targets[fair])
        cross_validated = self._cross_validate(trial.options if trial else {}) if self._folds else None
        if trial:
            config = self._config(val_period=0, **trial.options, **calibration)
        else:
            config = self._probe_config(calibration)
        ask_for_threshold(Path(config.save_dir), self._unknown_fraction)
        with nullcontext() if trial else silenced_stdout():  # a probe's log has nothing to watch
            run = train(config, self._dataset, self._cluster, resume_command(config.save_dir))
        if not trial and config.pretrained and self._backbone.spec.architecture.entry.trunk:
            _say("Any attention masks are still neutral, since only the head was trained")
        _say(f"Run: {run.save_dir}")
        model = TrainedModel(run, self._cluster.device)
        _say(fit_threshold(model, self._unknown_fraction, self._backbone, None if trial else probing))
        found = self._validation.of_model(model, is_probe=not trial)
        out_of_fold = Predictions(logits, probing.labels, probing.groups)[held]
        closing, note = self._validation.closing(model, found, out_of_fold)
        closing = replace(closing, lines=closing.lines + ([] if trial else self._on_the_same_scenes()))
        closing.write(model.score_path, self._validation.split)
        summary = "\n".join(closing.lines)
        return FitResult(run.save_dir, self._dataset.prefix, closing.score, cross_validated, note, summary), found

    def _calibrate(self, logits: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        if len(logits) < _FEWEST_TO_CALIBRATE:
            return {}
        found = self._backbone.objective.calibration(logits, weighted(targets, self._probing.class_weights))
        if calibration := {name: value for name, value in found.items() if name not in self._given}:
            shown = (f"{name} {value:.3g}" if isinstance(value, float) else name for name, value in calibration.items())
            _say(f"Calibrated on {len(logits)} out-of-fold predictions: {' and '.join(shown)}")
        return calibration

    def _config(self, **chosen: Any) -> Config:
        return configure(Config, None, self._given, self._chosen | chosen)

    def _probe_config(self, calibration: dict[str, Any]) -> Config:
        """Without the user's options for fine-tuning, which have been tried and did not pay."""
        given = {name: value for name, value in self._given.items() if not serves_fine_tuning(name, value)}
        given = {name: value for name, value in given.items() if name not in ("epochs", "steps", "probe")}
        no_steps = {"epochs": 0, "freeze_backbone": True, "batch_size": min(32, len(self._training))}
        return configure(Config, None, given, self._chosen | calibration | no_steps)

    def _consider_fine_tuning(self, deadline: float | None) -> fine_tuning.Trial | None:
        """A trial run on four fifths of the training images, if it beat the probe on the other fifth."""
        probing = self._probing
        folds = probing.folds(FOLDS)
        held = folds == folds.min()
        options = fine_tuning.recipe(self._backbone, int(np.sum(~held)))
        if self._given.get("epochs") or self._given.get("steps"):
            _say(f"Trying the fine-tuning, judged on {held.sum()} of the training images ...")
            trial = self._try(held, options, val_period=0)
        elif deadline is not None and (budgeted := self._within_budget(deadline, options, int(held.sum()))):
            options |= budgeted
            cached = ", with the teacher's outputs cached" if options.get("teacher_cache") else ""
            _say(
                f"Trying {options['epochs']} epochs of fine-tuning{cached}, judged on {held.sum()} training images ..."
            )
            trial = self._try(held, options, val_first=True)
            if not trial.epochs:
                _say(f"No fine-tuning: no epoch scored better than the probe's {self._score(probing.logits, held)}")
                return None
            trial = replace(trial, options=options | {"epochs": trial.epochs})
        else:
            return None
        judged = held & ~probing.seen
        if judged.sum() < min(_FEWEST_TO_CALIBRATE, held.sum()):
            judged = held
        if not self._is_held_out[judged].all():
            _say("--init-from or --teacher was trained on these images, so the next two figures are not held out")
        tuned, probe = (self._score(logits, judged) for logits in (trial.logits, probing.logits))
        tuned_loss, probe_loss = (self._calibrated_loss(logits, judged) for logits in (trial.logits, probing.logits))
        # A budget picks the best of several epochs on these very images, so there a better score is not enough.
        pays = not probe.beats(tuned.value) and (tuned_loss < probe_loss or (not deadline and tuned.beats(probe.value)))
        verdict = f"Fine-tuning for {trial.epochs} epochs" if pays else "No fine-tuning"
        _say(f"{verdict}: it reached {tuned} and a calibrated loss of {tuned_loss:.4g}")
        _say(f"  On the same images, the probe has {probe} and {probe_loss:.4g}")
        return trial if pays else None

    def _within_budget(self, deadline: float, options: dict[str, Any], held: int) -> dict[str, Any]:
        """The options that set the length, and how the teacher runs. Nothing, if not even one epoch fits."""
        step = fine_tuning.seconds_an_image(self._backbone, self._config(**options))
        # A prediction costs a third of a step. The trial validates at each epoch, and the last run once.
        labelled, runs = len(self._training), 2 + self._folds
        trained = labelled * (1 - 1 / FOLDS + 1 + max(self._folds - 1, 0)) + runs * len(self._dataset.unlabelled or ())
        once = step / 3 * (2 * held + 3 * len(self._validation.split) + (2 * labelled if self._folds else 0))

        def epochs(cost: float) -> int:
            each = cost * trained + step / 3 * held
            return min(int((deadline - time.monotonic() - once) // each), fine_tuning.MOST_EPOCHS)

        chosen: dict[str, Any] = {}
        cost = step
        if self._teacher and not self._given.get("teacher_cache"):
            online = step + self._teacher.seconds_an_image(self._backbone.spec.transform)
            chosen["teacher_cache"] = self._given.get("teacher_cache", epochs(online) < fine_tuning.MOST_EPOCHS / 2)
            cost = step if chosen["teacher_cache"] else online
        if epochs(cost) < 1:
            minutes = (once + cost * trained + step / 3 * held) / 60
            _say(f"No fine-tuning: one epoch needs {minutes:.1f} minutes, and --budget has fewer left")
            return {}
        return chosen | {"epochs": epochs(cost)}

    def _try(self, held: np.ndarray, options: dict[str, Any], **extra: Any) -> fine_tuning.Trial:
        config = self._config(**options | extra)
        return fine_tuning.try_fine_tuning(self._backbone, config, self._training, held, options)

    def _calibrated_loss(self, logits: np.ndarray, chosen: np.ndarray) -> float:
        objective, targets = self._backbone.objective, self._probing.targets[chosen]
        temperature = objective.calibration(logits[chosen], targets).get("temperature", 1)
        return float(losses(objective, logits[chosen] / temperature, targets).mean())

    def _cross_validate(self, tuned: dict[str, Any]) -> Score:
        """A probe chooses its penalty again within each fold's own training images."""
        probing = self._probing
        folds, logits = probing.folds(self._folds), np.zeros_like(probing.logits)
        for held in (folds == fold for fold in np.unique(folds)):
            if tuned:
                logits[held] = self._try(held, tuned, val_period=0).logits[held]
            else:
                logits[held] = probing.probe(~held).fit(probing.within(~held).penalty)(probing.features[held])
        return self._score(logits, self._is_held_out)

    def _score(self, logits: np.ndarray, chosen: np.ndarray) -> Score:
        """Of some training images, given the logits of all."""
        return self._backbone.score(logits[chosen], self._probing.labels[chosen], self._probing.groups[chosen])
