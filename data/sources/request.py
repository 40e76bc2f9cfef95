"""The options and services that every step of reading a source shares."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from resattn.base.errors import DataError
from resattn.base.messages import Remarks
from resattn.data.sources.archives import Archives
from resattn.data.sources.options import SourceOptions
from resattn.data.sources.tree import Folder
from resattn.data.targets.form import Column, TargetForm
from resattn.data.targets.registry import FORMS


@dataclass(frozen=True)
class ReadRequest:
    options: SourceOptions
    remarks: Remarks
    archives: Archives
    root: Folder | None = None  # `--root`, opened
    split: str = ""  # "val" or "test" while the source of `--val` or `--test` is read
    given_splits: Sequence[str] = ()  # those that `--val` and `--test` bring
    needs_training: bool = True  # a source that is only evaluated may have any splits
    known_classes: Set[str] = frozenset()  # training's, which identify another split's column of labels
    known_headings: Sequence[str] = ()  # of training's columns of labels, likewise
    seed: int = 0  # of a source that is generated

    @property
    def form(self) -> TargetForm:
        return FORMS[self.options.task or "classification"]

    def with_options(self, **options: Any) -> "ReadRequest":
        return replace(self, options=self.options.model_copy(update=options))

    def takes(self, names: Sequence[str]) -> bool:
        """Whether such names can be targets of the requested task."""
        try:
            self.form.encode([Column("", names)])
        except DataError:
            return False
        return True
