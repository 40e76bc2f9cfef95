"""Whether fine-tuning pays, found out on a fifth of the training images."""

import sys
import tempfile
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resattn.autofit.candidates import Candidate
from resattn.autofit.cross_validation import FEWEST_TO_JUDGE, FOLDS, calibrated_losses
from resattn.autofit.fine_tuning_recipe import length_within, recipe
from resattn.autofit.frozen_backbone import FrozenBackbone
from resattn.autofit.mirroring import mirroring_keeps_targets
from resattn.base.errors import Stopped
from resattn.base.messages import say
from resattn.base.quiet import silenced_stdout
from resattn.data.split import Split
from resattn.inference.trained_model import TrainedModel
from resattn.model.checkpoint import find_checkpoint, peek_json
from resattn.train_cifar import train


@dataclass(frozen=True)
class Trial:
    options: dict[str, Any]  # that repeat it
    held: np.ndarray  # marks the training images that it validated on
    epochs: int  # after which they scored best; 0 means the probe itself
    logits: np.ndarray  # at that point; a row for each training image, of which only the held ones are filled


class FineTuning:
    """Of the chosen candidate. Without a `deadline`, by `time.monotonic`, it needs a length from the user."""

    def __init__(self, chosen: Candidate, deadline: float | None, folds: int) -> None:
        self._chosen, self._deadline, self._folds = chosen, deadline, folds

    def trial_that_pays(self) -> Trial | None:
        """A run on four fifths of the training images, if it beat the frozen backbone on the other fifth."""
        chosen, folds = self._chosen, self._chosen.probing.folds(FOLDS)
        held = folds == folds.min()
        options = recipe(chosen.backbone, int(np.sum(~held)))
        if chosen.options.given.get("epochs") or chosen.options.given.get("steps"):
            options |= self._augmentation()
            say(f"Trying the fine-tuning, judged on {held.sum()} of the training images ...")
            trial = self.run(held, options, val_period=0)
            return trial if self._pays(trial) else None
        if self._deadline is None:
            return None
        length = length_within(self._deadline, chosen, chosen.options.config(**options), held.sum(), self._folds)
        if not length:
            return None
        options |= length | self._augmentation()
        cached = ", with the teacher's outputs cached" if options.get("teacher_cache") else ""
        say(f"Trying {options['epochs']} epochs of fine-tuning{cached}, judged on {held.sum()} training images ...")
        trial = self.run(held, options, val_first=True)
        if not trial.epochs:
            say(f"No fine-tuning: no epoch scored better than the probe's {chosen.score(trial.logits, held)}")
            return None
        return replace(trial, options=options | {"epochs": trial.epochs}) if self._pays(trial) else None

    def run(self, held: np.ndarray, options: dict[str, Any], **extra: Any) -> Trial:
        """A run of its own on the images that are not `held`, which is then thrown away."""
        backbone, training = self._chosen.backbone, self._chosen.images.split
        config = self._chosen.options.config(**options | extra)
        splits = {"train": training.subset(np.flatnonzero(~held)), "val": training.subset(np.flatnonzero(held))}
        with tempfile.TemporaryDirectory() as folder, silenced_stdout():
            config = replace(config, save_dir=folder, log_dir=folder, tensorboard=False, save_period=0, keep_last=0)
            try:
                run = train(config, replace(backbone.dataset, splits=splits, held_out=None), backbone.cluster)
            except Stopped:
                print("Stopped in a trial of fine-tuning, so there is no run to resume", file=sys.stderr)
                raise
            best = peek_json(find_checkpoint(run))["run"]
            model = TrainedModel(run, backbone.cluster.device)
        logits = np.zeros((len(training), backbone.objective.outputs), np.float32)
        logits[held] = logits_of(model, backbone, splits["val"])
        logits = backbone.objective.logits_from(model.objective, logits)  # the trial saw fewer labels
        return Trial(options, held, -(-best["step"] // best["steps_per_epoch"]), logits)

    def _augmentation(self) -> dict[str, Any]:
        if "mirror" in self._chosen.options.given:
            return {}
        if keeps := mirroring_keeps_targets(self._chosen):
            say("Augmentation: mirroring, since the features show no sign that left and right matter; see --mirror")
        else:
            say("Augmentation: no mirroring, since left and right help to tell the targets apart; see --mirror")
        return {"mirror": keeps}

    def _pays(self, trial: Trial) -> bool:
        chosen, images = self._chosen, self._chosen.images
        held = trial.held & chosen.is_predicted
        judged = held & ~images.seen
        if judged.sum() < min(FEWEST_TO_JUDGE, held.sum()):
            judged = held
        if not images.is_held_out[judged].all():
            say("--init-from or --teacher was trained on these images, so the next two figures are not held out")
        both, objective, targets = (trial.logits, chosen.logits), chosen.probing.objective, chosen.probing.targets
        tuned, probe = (chosen.score(logits, judged) for logits in both)
        tuned_loss, probe_loss = (calibrated_losses(objective, each[judged], targets[judged]).mean() for each in both)
        if self._deadline:  # it picked the best of several epochs on these very images, so a better score is not enough
            pays = tuned_loss < probe_loss and not probe.beats(tuned.value)
        else:
            pays = tuned.beats(probe.value) or (tuned_loss < probe_loss and not probe.beats(tuned.value))
        verdict = f"Fine-tuning for {trial.epochs} epochs" if pays else "No fine-tuning"
        say(f"{verdict}: it reached {tuned} and a calibrated loss of {tuned_loss:.4g}")
        say(f"  On the same images, the probe has {probe} and {probe_loss:.4g}")
        return pays


def logits_of(model: TrainedModel, backbone: FrozenBackbone, split: Split) -> np.ndarray:
    batches = replace(backbone.features.loader, batch_size=model.info["options"]["batch_size"]).validation(split)
    return np.concatenate([model.logits(images) for images, _ in batches])
