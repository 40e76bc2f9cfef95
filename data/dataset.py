"""A packed data set, found by its prefix and checked: ours with a manifest, or anybody's without."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from resattn.base.errors import DataError
from resattn.base.messages import counted
from resattn.data.channel_order import detect_bgr
from resattn.data.images import SMALL_SIDE, Storage, is_turned, open_image, upright
from resattn.data.records.manifest import Manifest, read_manifest
from resattn.data.records.record_files import find_records
from resattn.data.records.recordio import RecordFile
from resattn.data.split import Split as Split
from resattn.data.split import join_values, naming_records
from resattn.data.splits.drawing import hold_out
from resattn.data.splits.hashes import hashes_of
from resattn.data.splits.related import Images
from resattn.data.splits.seen import SeenImages
from resattn.data.targets.form import TargetForm
from resattn.data.targets.registry import FORMS

HELD_OUT = "held-out"  # in place of a split's name, for the images that are drawn from `train`
HELD_OUT_FRACTION = 0.1
ALL_FORMS = tuple(FORMS.values())


@dataclass(frozen=True)
class Dataset:
    prefix: Path
    classes: list[str]  # or the names of the tags or quantities
    splits: dict[str, Split]
    manifest: Manifest | None
    form: TargetForm
    validate_on: str = "auto"  # or test; any other value of --validate-on holds out training images
    held_out: np.ndarray | None = None  # positions in `train`, drawn if there is no validation split
    seen_before: SeenImages = field(default_factory=SeenImages)  # by the run's initial weights
    stored_bgr: bool | None = None  # whether the records have red and blue swapped, where that is known
    # With a teacher.
    seen_by_teacher: SeenImages = field(default_factory=SeenImages)
    unlabelled: Split | None = None  # more training images, none of which is a copy of one in `splits`
    teacher_digest: str = ""  # of its weights and of those images
    notes: tuple[str, ...] = ()  # for the log

    @property
    def ordered(self) -> bool:
        return self.manifest.ordered if self.manifest else True

    @property
    def storage(self) -> Storage:
        return self.manifest.storage if self.manifest else Storage()

    @property
    def uniform_size(self) -> tuple[int, ...] | None:
        """The height and width of every image, if the manifest says that they are all equal."""
        return tuple(self.manifest.image_size) if self.manifest and self.manifest.image_size else None

    @cached_property
    def typical_size(self) -> tuple[int, ...]:
        if self.uniform_size:
            return self.uniform_size
        split = next(iter(self.splits.values()))
        sizes = []
        for position in split.spread(64):
            file, number = split.locate(position)
            encoded = file.image(number)
            try:
                image = open_image(encoded)
                if split.has_originals and is_turned(image):
                    image = upright(image)
                sizes.append((image.height, image.width))
            except DataError as error:
                raise DataError(f"{file.record(number)}: {error}") from error
        return tuple(int(side) for side in np.median(sizes, axis=0))

    @property
    def is_small(self) -> bool:
        return min(self.typical_size) <= SMALL_SIDE

    @property
    def validation_name(self) -> str:
        if self.validate_on != "auto":
            return "test" if self.validate_on == "test" else HELD_OUT
        return next((name for name in ("val", "test") if name in self.splits), HELD_OUT)

    @property
    def needs_held_out(self) -> bool:
        return self.validation_name == HELD_OUT

    @property
    def images_per_epoch(self) -> int:
        return len(self.for_training()[0]) + len(self.unlabelled or ())

    def for_training(self) -> tuple[Split, Split]:
        """The training and validation splits. Without `_val` or `_test`, a tenth of `train` is held out."""
        train = self.split("train")
        if not self.needs_held_out:
            return train, self.split(self.validation_name)
        held = self.draw_held_out() if self.held_out is None else self.held_out
        return train.subset(np.delete(np.arange(len(train)), held)), train.subset(held)

    def draw_held_out(self, images: Images | None = None) -> np.ndarray:
        """The same for every `--seed`, so that runs stay comparable. `images` describes `train` with features."""
        train = self.split("train")
        train = train.with_hashes(hashes_of(train))
        seen = (self.seen_before | self.seen_by_teacher).among(train)
        held = hold_out(images or Images.of(train), HELD_OUT_FRACTION, excluded=seen)
        if held.any():
            return np.flatnonzero(held)
        if seen.any():
            cause = f"an earlier run has seen {seen.sum()} of its {len(train)} images, so none can be held out"
            raise DataError(f"{self.prefix}: {cause}; pack it with a validation split of new images")
        few = "distinct images of each class" if train.groups is None else "groups"
        remedy = "add more, or give a validation split"
        raise DataError(f"{self.prefix}: no validation split, and too few {few} to hold any out; {remedy}")

    def is_bgr_for(self, net_sees_bgr: bool) -> bool:
        """Records whose channel order is unknown are taken to be as the net sees them."""
        return (net_sees_bgr and not self.manifest) if self.stored_bgr is None else self.stored_bgr

    def with_channel_order(self) -> "Dataset":
        """With `stored_bgr`, as far as the records tell it. Whatever has a manifest was packed by us, in RGB."""
        split = self.splits.get("train") or next(iter(self.splits.values()))
        return replace(self, stored_bgr=False if self.manifest else detect_bgr(split))

    @property
    def converts_originals(self) -> bool:
        return any(split.has_originals for split in self.splits.values())

    def without_conversion(self) -> "Dataset":
        """As releases before 2.0 read it: ignoring the EXIF orientation, transparency and CMYK profiles."""
        return replace(self, splits={name: split.without_conversion() for name, split in self.splits.items()})

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise DataError(f"{self.prefix}_{name}.rec: no such split; this set has {', '.join(self.splits)}")
        return self.splits[name]


def open_dataset(name: str | Path, forms: Sequence[TargetForm] = ALL_FORMS, task: str = "") -> Dataset:
    """The kind of target is the manifest's, or else `task`, or else the first of `forms` that knows the labels."""
    prefix, manifest, paths = find_records(name)
    files = {split: [RecordFile(path, len(parts) > 1) for path in parts] for split, parts in paths.items()}
    # Each file stays open from here on. Packing may have replaced some while the others were being opened.
    is_one_set = all(file.rec_file.is_still_at_path() for parts in files.values() for file in parts)
    if not is_one_set or (manifest and manifest != read_manifest(Path(f"{prefix}.json"))):
        raise DataError(f"{prefix}: the set was packed anew while it was being opened; start again")
    form, names = choose_form(prefix, manifest, files, forms, task)
    entries = manifest.splits if manifest else {}
    grouped = {split for split, entry in entries.items() if entry.grouped}
    set_name = repr((manifest.mean, manifest.std)) if manifest else ""
    splits = {
        split: Split(parts, form, names, split in grouped, has_originals=not manifest, set_name=set_name)
        for split, parts in files.items()
    }
    for split, entry in entries.items():
        if len(splits[split]) != entry.count:
            raise DataError(
                f"{paths[split][-1]}: the split has {len(splits[split])} records, "
                f"and {prefix}.json says {entry.count}; copy or pack it again"
            )
    return Dataset(prefix, names, splits, manifest, form)


def choose_form(
    prefix: Path, manifest: Manifest | None, files: dict[str, list[RecordFile]], forms: Sequence[TargetForm], task: str
) -> tuple[TargetForm, list[str]]:
    """The kind of target, and the names of its classes, tags or quantities."""
    if manifest:
        if task not in ("", manifest.task):
            raise DataError(f"{prefix}.json: the set was packed for {manifest.task}; drop --task {task}, or pack it so")
        return _form_for(manifest.task, forms, f"{prefix}.json"), manifest.classes
    training = files.get("train") or next(iter(files.values()))
    values, path = join_values(training), training[0].path
    form = _form_for(task, forms, str(path)) if task else next((f for f in forms if f.recognises(values)), None)
    if form is None:
        raise DataError(
            f"{path}: each record holds {counted(values.shape[1], 'label')}, "
            "and no manifest says of what kind; name it with --task"
        )
    with naming_records(training, "" if task else f"; if the labels are not {form.noun}, name their kind with --task"):
        return form, form.default_names(values)


def _form_for(task: str, forms: Sequence[TargetForm], origin: str) -> TargetForm:
    for form in forms:
        if form.task == task:
            return form
    raise DataError(f"{origin}: the task is {task}, and only {', '.join(form.task for form in forms)} can be read here")
