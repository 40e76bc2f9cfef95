"""Pack any source into records and a manifest. `im2rec` and `resattn.pack` both come here."""

import os
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

from resattn.base.errors import DataError
from resattn.base.messages import Listener, Remarks, print_remark
from resattn.data.images import Storage
from resattn.data.packing.corrections import with_corrections
from resattn.data.packing.options import PackOptions as PackOptions
from resattn.data.packing.packer import Packer
from resattn.data.packing.plan import make_plan
from resattn.data.packing.replacing import packed_before
from resattn.data.packing.val_fraction import with_validation
from resattn.data.records.manifest import Manifest
from resattn.data.records.record_writer import sole_writer, usable_cores
from resattn.data.sources.archives import Archives
from resattn.data.sources.labels.name_tables import class_order
from resattn.data.sources.read import read_source
from resattn.data.sources.request import ReadRequest
from resattn.data.sources.table import Table
from resattn.data.targets.form import TargetForm
from resattn.data.targets.registry import FORMS


def pack(
    prefix: str | Path,
    source: str | Path | Table,
    form: TargetForm | None = None,
    *,
    report: Listener = print_remark,
    **options: Any,
) -> Manifest:
    """Write PREFIX_train.rec, the other splits and PREFIX.json. The keywords are the fields of `PackOptions`.

    `form` is another way to give the task. `report(kind, text)` is called for each "note", "warning" and "skipped"
    file. A dry run writes nothing, and its manifest has no files, size, mean or deviation.
    Whatever the caller can fix is a DataError.
    """
    if form:
        options["task"] = form.task
    given, prefix = PackOptions(**options), Path(prefix)
    if prefix.name in ("", ".."):
        raise DataError(f"{prefix}: the prefix needs a name for the set, as in data/pets")
    remarks = Remarks(report, given.strict, in_full=given.dry_run)
    try:
        lock = nullcontext() if given.dry_run else sole_writer(prefix)
        with lock, closing(Archives(prefix.parent)) as archives:
            packed_before(prefix)  # a prefix that is taken is refused before any download
            request = ReadRequest(given, remarks, archives, seed=given.seed)
            packer = _prepare(source, given, request, prefix.parent)
            return packer.dry_run(prefix) if given.dry_run else packer.pack(prefix)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DataError(f"{error.filename or prefix}: {error.strerror or error}") from error


def _prepare(source: str | Path | Table, given: PackOptions, request: ReadRequest, downloads: Path) -> Packer:
    others = {split: path for split, path in (("val", given.val), ("test", given.test)) if path}
    if isinstance(source, Table) and others:
        raise DataError(f"{source.name}: a Table holds its own splits, so drop val and test")
    table = source if isinstance(source, Table) else read_source(str(source), others, downloads, request)
    form = FORMS[table.task] if table.task else request.form
    plan = make_plan(table, form, class_order(request), request.remarks, table.has_chosen_columns)
    is_confirmed = given.task or given.classes
    if plan.targets.other_task and not is_confirmed:
        raise DataError(f"{table.name}: {plan.targets.other_task}")
    folder = table.name if os.path.isdir(table.name) else os.path.dirname(table.name)
    base = os.path.join(folder, "")
    plan = with_corrections(plan, given.corrections, base, request)
    if given.val_fraction:
        plan = with_validation(plan, given.val_fraction, given.seed, given.num_thread or usable_cores())
    plan = plan.shuffled(given.seed).without_missing(request.remarks)
    plan.describe(request.remarks)
    return Packer(
        plan,
        Storage(given.resize, given.center_crop, given.quality, given.pixel_range, given.shrink),
        request.remarks,
        given.num_thread or usable_cores(),
        given.part_size and given.part_size * 2**20,
        base=base,
    )
