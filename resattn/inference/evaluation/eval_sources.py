"""A folder, table or archive of labelled images, packed into a temporary folder so that a model can score it."""

import os
import shutil
import sys
import tempfile
import weakref
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from resattn.base.errors import DataError, EngineError
from resattn.base.messages import Kind, Remarks, print_remark
from resattn.data.dataset import Dataset, open_dataset
from resattn.data.packing.packer import Packer
from resattn.data.packing.plan import Plan, make_plan
from resattn.data.sources.archives import Archives
from resattn.data.sources.labels.name_tables import class_order
from resattn.data.sources.options import ReadOptions, SourceOptions
from resattn.data.sources.read import read_source
from resattn.data.sources.request import ReadRequest
from resattn.data.sources.table import SPLITS, Table
from resattn.data.words import split_in
from resattn.inference.trained_model import TrainedModel

WHOLE = "all"


class Reading(ReadOptions):
    """The options of `im2rec` that say how to read a source."""


def pack_temporarily(
    model: TrainedModel, source: str, name: str | None, reading: Reading, processes: int
) -> tuple[Dataset, str]:
    """One split as the set's `train`, in the source's order, and stored as the model's own images were."""
    folder = Path(tempfile.mkdtemp(prefix="resattn-"))
    try:
        with closing(Archives(folder)) as archives:
            options = SourceOptions(**dict(reading), task=model.objective.form.task)
            root = archives.open_path(options.root) if options.root else None
            request = ReadRequest(options, Remarks(_to_stderr), archives, root, needs_training=False)
            table, name = _one_split(read_source(source, {}, folder, request), name)
            plan = _plan(model, table, class_order(request)).without_missing(request.remarks)
            top = request.root.path if request.root else table.name
            base = os.path.join(top if request.root or os.path.isdir(top) else os.path.dirname(top), "")
            Packer(plan, model.spec.storage, request.remarks, processes, base=base).pack(folder / "set")
        dataset = open_dataset(folder / "set", [model.objective.form])
    except BaseException:
        shutil.rmtree(folder)
        raise
    # The file outlives the split, whose subsets share it.
    weakref.finalize(dataset.split("train").files[0], shutil.rmtree, folder, ignore_errors=True)
    return replace(dataset, prefix=Path(source)), name


def _one_split(table: Table, name: str | None) -> tuple[Table, str]:
    present = [split for split in SPLITS if any(row.split == split for row in table.rows)]
    if present == ["train"]:  # as a source without splits is read, such as a folder that holds only `test`
        folders = os.path.dirname(os.path.commonprefix([row.path for row in table.rows])).split("/")
        if name not in (None, "train", *map(split_in, [*folders, Path(table.name).stem])):
            raise DataError(f"{table.name}: it has no {name} split; drop --split to score all of it")
        return table, name or WHOLE
    name = name or ("val" if "val" in present else "test")
    if name not in present:
        raise DataError(f"{table.name}: it has no {name} split, only {', '.join(present)}")
    return replace(table, rows=[row._replace(split="train") for row in table.rows if row.split == name]), name


def _plan(model: TrainedModel, table: Table, order: list[str]) -> Plan:
    """A source that does not name what the model knows is read as if `--classes` gave the model's names.

    That names numbered labels, and adds the tags that no image happens to have.
    """

    def unmatched(plan: Plan) -> str | None:
        labels = plan.form.decode(plan.targets.values[plan.splits["train"]], plan.targets.names)
        return why_unscorable(model, labels, as_model_names(model, plan.targets.names))

    form, ours = model.objective.form, model.objective.names
    plan = make_plan(table, form, order, Remarks(_to_stderr), is_sure=True)
    if not (cause := unmatched(plan)):
        return plan
    for names in () if order else (ours, list(dict.fromkeys([*ours, *plan.targets.names]))):
        with suppress(DataError):
            if not unmatched(named := make_plan(table, form, names, Remarks(lambda *_: None), is_sure=True)):
                for remark in (*named.targets.notes, *named.targets.warnings):
                    Remarks(_to_stderr).warn(f"{table.name}: {remark}")
                return named
    raise EngineError(f"{table.name}: {cause}")


def why_unscorable(model: TrainedModel, labels: np.ndarray, names: list[str]) -> str | None:
    """Classes that the model lacks are no obstacle, as long as some images are of a class that it has."""
    if labels.ndim == 1 and {names[label] for label in np.unique(labels)} & set(model.objective.names):
        return None
    cause = model.objective.unmatched(labels, names)
    return f"{cause}, nor on any of its others" if cause and labels.ndim == 1 and np.ptp(labels) else cause


def as_model_names(model: TrainedModel, names: list[str]) -> list[str]:
    """An alias that two classes share stands for neither, unless it is the very name of one."""

    def bare(name: str) -> str:
        return "".join(filter(str.isalnum, name)).casefold()

    meanings = defaultdict(set)
    for ours, aliases in zip(model.objective.names, model.aliases, strict=False):
        for alias in ours, *aliases:
            meanings[bare(alias)].add(ours)
    known = set(model.objective.names)
    return [name if name in known or len(meant := meanings[bare(name)]) != 1 else min(meant) for name in names]


def _to_stderr(kind: Kind, text: str) -> None:
    """Standard output is for the scores, which may be JSON."""
    if kind == "note":
        print(text, file=sys.stderr)
    else:
        print_remark(kind, text)
