"""`fit`'s last steps: calibrate, train on all the training images, set the threshold for unknown ones, and score."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from resattn.autofit.closing import Predictions, Validation
from resattn.autofit.comparison import Comparison
from resattn.autofit.cross_validation import FEWEST_TO_JUDGE
from resattn.autofit.fine_tuning import FineTuning, Trial, logits_of
from resattn.autofit.fit_request import resume_command
from resattn.autofit.unknown_threshold import fit_threshold
from resattn.base.errors import DivergedError
from resattn.base.files import remove
from resattn.base.messages import say
from resattn.base.quiet import silenced_stdout
from resattn.data.splits.related import has_many_relatives
from resattn.inference.trained_model import TrainedModel
from resattn.loop.run_folder import is_run_file
from resattn.model.ood_file import ask_for_threshold
from resattn.objectives.score import Score
from resattn.train_cifar import train
from resattn.training.probes.frozen_heads import FrozenHeads
from resattn.training.probes.linear import weighted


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


class FinalRun:
    def __init__(self, comparison: Comparison, fine_tuning: FineTuning, folds: int, unknown_fraction: float) -> None:
        self._comparison, self._fine_tuning = comparison, fine_tuning
        self._folds, self._unknown_fraction = folds, unknown_fraction
        self._chosen, self._images = comparison.chosen, comparison.chosen.images

    def train(self) -> FitResult:
        """Fine-tuned where that pays, and otherwise on the frozen backbone."""
        folder = Path(self._chosen.options.given["save_dir"])
        earlier = set(folder.iterdir())
        try:
            if trial := self._fine_tuning.trial_that_pays():
                result, found = self._finish(trial)
                if not self._has_collapsed(found):
                    return result
        except DivergedError:
            say("No fine-tuning: it diverged; try a lower --lr")
        for path in filter(is_run_file, set(folder.iterdir()) - earlier):
            remove(path)
        return self._finish(None)[0]

    def _finish(self, trial: Trial | None) -> tuple[FitResult, Predictions]:
        """With the model's predictions for the validation images."""
        cross_validated = self._cross_validate(trial) if self._folds else None
        model = self._train(trial, self._calibrate(trial))
        say(fit_threshold(model, self._unknown_fraction, None if trial else self._chosen))
        found = self._predict_validation(model, trial)
        closing, note = self._validation.closing(model, found, self._out_of_fold(trial))
        closing = replace(closing, lines=closing.lines + ([] if trial else self._on_the_same_scenes()))
        closing.write(model.score_path, self._images.validation)
        folder, summary = Path(self._chosen.options.given["save_dir"]), "\n".join(closing.lines)
        return FitResult(folder, self._images.dataset.prefix, closing.score, cross_validated, note, summary), found

    def _calibrate(self, trial: Trial | None) -> dict[str, Any]:
        chosen, probing = self._chosen, self._chosen.probing
        logits, held = (trial.logits, trial.held) if trial else (chosen.logits, chosen.is_predicted)
        if (fair := held & self._images.is_held_out & probing.is_fair).sum() < FEWEST_TO_JUDGE:
            return {}
        found = probing.objective.calibration(logits[fair], weighted(probing.targets[fair], probing.class_weights))
        if calibration := {name: value for name, value in found.items() if name not in chosen.options.given}:
            shown = (f"{name} {value:.3g}" if isinstance(value, float) else name for name, value in calibration.items())
            say(f"Calibrated on {fair.sum()} out-of-fold predictions: {' and '.join(shown)}")
        return calibration

    def _train(self, trial: Trial | None, calibration: dict[str, Any]) -> TrainedModel:
        options, backbone = self._chosen.options, self._chosen.backbone
        if trial:
            config = options.config(val_period=0, **trial.options, **calibration)
        else:
            config = options.frozen_config(len(self._images.split), **calibration)
        ask_for_threshold(Path(config.save_dir), self._unknown_fraction)
        with nullcontext() if trial else silenced_stdout():  # a probe's log has nothing to watch
            run = train(config, self._images.dataset, backbone.cluster, resume_command(config.save_dir))
        if not trial and config.pretrained and backbone.spec.architecture.entry.trunk:
            say("Any attention masks are still neutral, since only the head was trained")
        say(f"Run: {run.save_dir}")
        return TrainedModel(run, backbone.cluster.device)

    def _predict_validation(self, model: TrainedModel, trial: Trial | None) -> Predictions:
        if trial:
            return self._validation.of_logits(logits_of(model, self._chosen.backbone, self._images.validation))
        return self._validation.of_heads(FrozenHeads.of(model.build()))  # the backbone's features still serve

    def _out_of_fold(self, trial: Trial | None) -> Predictions:
        logits, held = (trial.logits, trial.held) if trial else self._comparison.unflattered_logits()
        return Predictions(logits, self._images.split.labels, self._images.groups)[held & self._images.is_held_out]

    def _has_collapsed(self, found: Predictions) -> bool:
        """Only a collapse counts. Picking the better of two close scores would flatter the one that is reported."""
        frozen = self._validation.of_heads(self._chosen.fit_heads())
        tuned, probe = map(self._validation.on_new_scenes, (found, frozen))
        if not (tuned and probe):
            return False
        if has_collapsed := probe.clearly_beats(tuned):
            say(f"Fine-tuning failed on the full set: it validates at {tuned}, and the probe at {probe}")
        else:
            say(f"On {tuned.images} validation images it has {tuned}, and the probe has {probe}")
        return has_collapsed

    def _cross_validate(self, trial: Trial | None) -> Score:
        """Without fine-tuning, each fold's own training images choose its candidate and penalty again."""
        folds, logits = self._chosen.probing.folds(self._folds), np.zeros_like(self._chosen.logits)
        scored = self._images.is_held_out.copy()
        for held in (folds == fold for fold in np.unique(folds)):
            if trial:
                logits[held] = self._fine_tuning.run(held, trial.options, val_period=0).logits[held]
            else:
                candidate = self._comparison.choose_on(~held)
                logits[held] = candidate.predict_fold(held)
                scored[held] &= candidate.is_predictable[held]
        return self._chosen.score(logits, scored)

    def _on_the_same_scenes(self) -> list[str]:
        """A line about what the model would score on more frames of the training scenes, if that is clearly more.

        Not for the user's groups: a patient's next scan is less like the earlier ones than those are like each other.
        """
        chosen, images, scenes = self._chosen, self._images, self._images.groups.max() + 1
        scored = images.is_held_out & chosen.is_predicted
        if images.split.groups is not None or not scored.any() or not has_many_relatives(scenes, len(scored)):
            return []
        within = chosen.within_scenes()
        same = within.score(within.logits, images.is_held_out & within.is_predicted)
        is_higher = same.clearly_beats(chosen.score(chosen.logits, scored))
        return [f"More images of the same {scenes} scenes would score {same}"] if is_higher else []

    @cached_property
    def _validation(self) -> Validation:
        return Validation(self._chosen)
