"""A table whose rows have been matched to images. `matching.py` makes it, and `labels/columns.py` fills it in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from resattn.base.errors import DataError
from resattn.base.messages import Remarks, some
from resattn.data.sources.options import NONE
from resattn.data.sources.table import Row, Table
from resattn.data.sources.tables.headings import find_column
from resattn.data.sources.tables.sheets import are_numbers
from resattn.data.targets.form import Column


@dataclass(eq=False)
class Listing:
    path: str
    rows: list[Row]  # without cells if it has no labels, and without a split if it gives none
    columns: list[Column]
    file_at: int
    split: str = ""  # as its name or its folder has it
    facts: list[str] = field(default_factory=list)  # printed if the listing is used, the last first
    numbered: bool = False  # MXNet's or Caffe's list, whose labels are all the numbers beside the path and the key
    class_names: Mapping[str, list[str]] = field(default_factory=dict)  # in order, where a column declares them
    more_files: Sequence[int] = ()  # further columns of files, whose cells have moved to rows of their own
    # `read_columns` sets these:
    labels: Sequence[str] = ()  # the headings of its columns of labels
    note: str = ""  # on where they come from
    spare: Sequence[Column] = ()  # the filled columns that give neither files, splits nor groups
    doubt: str = ""  # why none of them was taken as labels
    unplaced: Sequence[Row] = ()  # their split is none of ours

    @property
    def headings(self) -> list[str]:
        return [column.heading for column in self.columns]

    @property
    def names_by_number(self) -> bool:
        """Bare numbers may be anything, and fit 1.jpg by chance."""
        return are_numbers(self.columns[self.file_at].cells)

    def take(self, free: dict[int, Column], wanted: str) -> Column | None:
        """The column that an option names, which is then no longer free."""
        if wanted == NONE:
            return None
        at = find_column(self.headings, wanted)
        return None if at is None else free.pop(at, self.columns[at])

    def titles(self, chosen: Sequence[Column]) -> str:
        numbers = {id(column): str(at + 1) for at, column in enumerate(self.columns)}
        titles = [repr(column.heading) if column.heading else numbers[id(column)] for column in chosen]
        return f"{'columns' if len(titles) > 1 else 'column'} {some(titles)}"

    def drop_labels(self, note: str = "") -> None:
        self.rows = [row._replace(cells=()) for row in self.rows]
        self.labels, self.note, self.spare = (), note, ()

    def refuse_doubt(self) -> None:
        if self.doubt and self.split != "test":  # a test split may go without labels
            raise DataError(self.doubt)

    def summary(self) -> str:
        remarks = filter(None, [self.note, *reversed(self.facts)])
        return "; ".join(remarks) or "no labels or splits"

    def table(self) -> Table:
        names = self.class_names.get(self.labels[0], []) if len(self.labels) == 1 else []
        return Table(self.path, self.rows, self.labels, declared=names, keeps_order=bool(names), numbered=self.numbered)


def describe(tables: Sequence[Listing], remarks: Remarks) -> None:
    summaries = {table.path: table.summary() for table in tables}
    remarks.notes([f"{path}: {summary}" for path, summary in summaries.items()])
    remarks.leave_out("row", "of no known split", [row.place for table in tables for row in table.unplaced])
