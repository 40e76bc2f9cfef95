"""The options of packing. The flags and keywords of `im2rec` and `fit` are derived from this model."""

from pathlib import Path

from resattn.base.errors import DataError
from resattn.data.sources.options import Repeated, SourceOptions, flag


class PackOptions(SourceOptions):
    val: Path | None = flag(None, "SOURCE", "the validation split's own table or folder")
    test: Path | None = flag(None, "SOURCE", "the test split's own table or folder")
    val_fraction: float | None = flag(None, "X", "hold out this fraction of each class", gt=0, lt=1)
    corrections: Repeated = flag([], "FILE", "audit's CSV, edited: relabel images, or drop those labelled `drop`")
    resize: int = flag(0, "N", "scale the shorter side to this", ge=0, le=10_000)
    shrink: int = flag(0, "N", "scale the shorter side down to this, and never up", ge=0, le=10_000)
    center_crop: bool = flag(False, None, "keep the central square")
    pixel_range: tuple[float, float] | None = flag(None, ("BLACK", "WHITE"), "in images of over 8 bits [found]")
    strict: bool = flag(False, None, "fail on an unreadable file, in place of skipping it")
    quality: int = flag(95, "N", "of the JPEGs that have to be encoded again [95]", ge=1, le=100)
    num_thread: int | None = flag(None, "N", "processes; the output is the same for any number [all cores]", ge=1)
    seed: int = flag(0, "N", "of the shuffle, the split and clutter's images [0]", ge=0)
    part_size: float | None = flag(None, "X", "megabytes after which another .rec begins [never]", gt=0)
    dry_run: bool = flag(False, None, "print what was understood, and write nothing")

    def _check_together(self) -> None:
        super()._check_together()
        if self.resize and self.shrink:
            raise DataError("--resize scales every image and --shrink only the larger ones; give one")
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise DataError("--pixel-range: black must be less than white")
