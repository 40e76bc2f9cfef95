"""The table reader, step one: the column that names the images, the header, and the file that each row means."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from resattn.base.errors import DataError
from resattn.base.messages import Remarks, some
from resattn.data.sources.finder import Anywhere, AtRoot, names_in
from resattn.data.sources.options import NONE, SourceOptions
from resattn.data.sources.table import Row, Table
from resattn.data.sources.tables.nested import search
from resattn.data.sources.tables.sheets import Line, Sheet, as_cell, as_columns, find_header, has_image, is_like
from resattn.data.sources.tree import File
from resattn.data.targets.form import MISSING, Column, is_numeric
from resattn.data.words import FILE_WORDS, MASK_WORDS, is_about_labels, plain, words

_PROBES = 200  # rows from the start, and as many spread over the rest
Hits = dict[int, dict[int, str]]  # by column and then by position among the lines: the cells that name an image


@dataclass(eq=False)
class Listing:
    """A table whose rows have been matched to images."""

    path: str
    rows: list[Row]  # without cells if it has no labels, and without a split if it gives none
    columns: list[Column]
    file_at: int
    split: str = ""  # as its name or its folder has it
    facts: list[str] = field(default_factory=list)  # printed if the listing is used, the last first
    numbered: bool = False  # MXNet's or Caffe's list, whose labels are all the numbers beside the path and the key
    class_names: Mapping[str, list[str]] = field(default_factory=dict)  # in order, where a column declares them
    more_files: Sequence[int] = ()  # further columns of files, whose cells have moved to rows of their own
    # Step two sets these:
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
        return _are_numbers(self.columns[self.file_at].cells)

    def take(self, free: dict[int, Column], wanted: str) -> Column | None:
        """The column that an option names, which is then no longer free."""
        at = None if wanted == NONE else find_column(self.headings, wanted)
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

    def table(self) -> Table:
        names = self.class_names.get(self.labels[0], []) if len(self.labels) == 1 else []
        return Table(self.path, self.rows, self.labels, names, bool(names), self.numbered)


def describe(tables: Sequence[Listing], remarks: Remarks) -> None:
    facts = {table.path: "; ".join(filter(None, [table.note, *reversed(table.facts)])) for table in tables}
    remarks.notes([f"{name}: {text or 'no labels or splits'}" for name, text in facts.items()])
    remarks.leave_out("row", "of no known split", [row.place for table in tables for row in table.unplaced])


def read_listing(
    sheets: Iterable[Sheet], at_root: AtRoot, anywhere: Anywhere, split: str, options: SourceOptions
) -> Listing | None:
    """Of the ways to divide a file, the first in which a column names the most images. Nothing if none does."""
    tried = []
    for sheet in sheets:
        sheet = reduce(_with_file_path, [*options.file_column, *split_commas(options.file_column, [])], sheet)
        hits = _find_hits(sheet, at_root, anywhere, options)
        score = max((_score(found) for found in hits.values()), default=(False, 0))
        tried.append((score, sheet, hits))
        has_extensions, count = score
        all_but_a_header = max(len(_probed(sheet)) - 1, 2)
        if has_extensions and count >= all_but_a_header:
            break
    _, sheet, hits = max(tried, key=lambda way: way[0], default=(0, Sheet("", []), {}))
    is_config = sheet.path.endswith((".yaml", ".yml"))  # such as Ultralytics' data.yaml, which lists class folders
    may_name_folders = tried and not hits and not is_config
    if may_name_folders and (expanded := _row_for_each_image([way[1] for way in tried], anywhere)):
        sheet, hits = expanded, _find_hits(expanded, at_root, anywhere, options)
    if not hits:
        return None
    if sheet.fault:
        raise DataError(sheet.fault)
    chosen, headings, body = _divide(sheet, hits, options)
    file_at = chosen[0]
    origins, body = _row_for_each_file(body, chosen)
    names = ["".join(cells[file_at : file_at + 1]) for _, cells in body]
    paths = [anywhere.respelled(name, options.hashed_names) for name in names]
    files, starts, facts = list(map(at_root.find, paths)), [at_root.root.path], []
    if not any(files):
        files, starts = anywhere.find_all(sheet.path, paths, split, [cells for _, cells in body])
        facts.append(f"its paths start in {some(starts, 3)}")
    fruitful = {at for at, file in zip(origins, files, strict=True) if file}
    if idle := set(chosen) - fruitful:
        titles = [repr(heading) if heading else str(at) for at, heading in enumerate(headings, 1)]
        named = [titles[at] for at in hits if at < len(titles) and not _are_numbers(hits[at].values())]
        fitted_by_chance = not named or file_at in hits
        if fitted_by_chance and not fruitful:
            return None
        remedy = f"try --file-column {' or '.join(named)}" if named else "take it out of --file-column"
        raise DataError(f"{sheet.path}: the column {titles[min(idle)]} names no image; {remedy}")
    kept = _rows_of_images(sheet, len(headings), body, names, files, options.only_found)
    if others := sorted(set(range(len(body))) - set(kept)):
        facts.append(f"{sheet.unit} {some([str(body[at][0]) for at in others])} left out, as naming no image")
    if options.only_found and (absent := {names[at] for at in kept if not files[at]}):
        facts.append(f"the rows of {len(absent)} missing images left out")
        kept = [at for at in kept if files[at]]
    columns = as_columns(sheet, headings, [body[at] for at in kept])
    start = "" if starts[0] == "." else f"{starts[0]}/"
    place = f"{sheet.path}: {sheet.unit}"
    rows = [
        Row(files[at] or File(start + names[at].lstrip("/")), (), "", "", place, body[at][0], not files[at])
        for at in kept
    ]
    numbered = _is_numbered(sheet, columns, file_at)
    return Listing(sheet.path, rows, columns, file_at, split, facts, numbered, sheet.class_names, chosen[1:])


def split_commas(wanted: Sequence[str], headings: Sequence[str]) -> list[str]:
    """`a,b` is two columns, unless it is a heading."""
    return [part.strip() for text in wanted for part in ([text] if text in headings else text.split(","))]


def find_column(headings: Sequence[str], wanted: str) -> int | None:
    """By its heading, exactly or loosely, or by its number from 1."""
    found = [at for at, heading in enumerate(headings) if heading == wanted != ""]
    if not found and not re.search(r"\[\]|\|\|", wanted):  # a JMESPath is not a loose spelling
        found = [at for at, heading in enumerate(headings) if plain(heading) == plain(wanted) != ""]
    if not found and wanted.isdecimal() and 0 < int(wanted) <= len(headings):
        return int(wanted) - 1
    return found[0] if len(found) == 1 else None


def choose_column(path: str, columns: Sequence[Column], role: str, wanted: str, candidates: Sequence[int]) -> int:
    at = find_column([column.heading for column in columns], wanted) if wanted else candidates[0]
    if at is None or (not wanted and len(candidates) > 1):
        raise DataError(unclear(path, columns, role, wanted, candidates))
    return at


def unclear(path: str, columns: Sequence[Column], role: str, wanted: str = "", candidates: Sequence[int] = ()) -> str:
    """A column without a heading of its own is offered by its number, with a sample value."""
    problem = f"no single column is called {wanted!r}" if wanted else f"cannot tell which column holds the {role}"
    headings, choices = [column.heading for column in columns], []
    for at in candidates or range(len(columns)):
        sample = f"{at + 1} (such as {next(filter(None, columns[at].cells), '')[:30]!r})"
        choices.append(repr(headings[at]) if headings[at] and headings.count(headings[at]) == 1 else sample)
    return f"{path}: {problem}; give --{role}-column one of {some(choices, 45)}"


def _with_file_path(sheet: Sheet, expression: str) -> Sheet:
    """A JMESPath in `--file-column` adds a column with that heading."""
    columns = sheet.columns() if re.search(r"[.\[]", expression) else []
    headings = [column.heading for column in columns]
    if expression in headings or not (values := search(expression, columns)):
        return sheet
    body = sheet.lines[-len(values) :]
    lines = [(number, [*row, as_cell(value)]) for (number, row), value in zip(body, values, strict=True)]
    return replace(sheet, lines=lines, headings=[*headings, expression])


def _score(found: Mapping[int, str]) -> tuple[bool, int]:
    """Labels that fit file names by chance have no extension, and repeat."""
    return has_image(found.values()), len(set(found.values()))


def _probed(sheet: Sheet) -> list[int]:
    count = len(sheet.lines)
    return sorted({*range(min(count, _PROBES)), *range(0, count, count // _PROBES + 1)})


def _probe(sheet: Sheet, names_image: Callable[[str], object]) -> Hits:
    hits: Hits = {}
    for position in _probed(sheet):
        first, *others = sheet.lines[position][1] or [""]
        is_lone_number = first.isdecimal() and not any(others)
        if position == 0 and is_lone_number and len(sheet.lines[-1][1]) > 1:
            continue  # a count of the rows, as in CelebA, is also the last image's name
        for at, cell in enumerate(sheet.lines[position][1]):
            if 0 < len(cell) < 1000 and names_image(cell):
                hits.setdefault(at, {})[position] = cell
    return hits


def _find_hits(sheet: Sheet, at_root: AtRoot, anywhere: Anywhere, options: SourceOptions) -> Hits:
    def is_at_root(cell: str) -> bool:
        try:
            return bool(at_root.find(cell))
        except DataError:  # several fit, which matters only if this turns out to be the column of files
            return True

    hits = _probe(sheet, is_at_root)
    if any(has_image(found.values()) for found in hits.values()):  # then the tree need not be indexed
        return hits
    is_hashed = options.hashed_names
    return _probe(sheet, lambda cell: is_at_root(cell) or anywhere.has_name(anywhere.respelled(cell, is_hashed)))


def _row_for_each_image(ways: Sequence[Sheet], anywhere: Anywhere) -> Sheet | None:
    """A row may name a folder, such as a patient's. A glossary names folders too, but describes each differently."""
    sheet = max(ways, key=lambda way: max(map(len, _probe(way, anywhere.folder).values()), default=0))
    hits = _probe(sheet, anywhere.folder)
    at = max(hits, key=lambda at: len(set(hits[at].values())), default=0)
    rows = [sheet.lines[position][1] for position in hits.get(at, {})]
    others = [Column("", cells) for number, cells in enumerate(zip(*rows, strict=False)) if number != at]
    has_labels = any(is_numeric(column) or len(set(column.cells)) < len(rows) for column in others)
    names_each_once = len({cells[at] for cells in rows}) == len(rows)
    if len(rows) < 2 or not names_each_once or not has_labels:
        return None
    lines = []
    for line, cells in sheet.lines:
        folder = anywhere.folder("".join(cells[at : at + 1]))
        inside = [file.path.removeprefix(anywhere.top.join("")) for file in folder.images()] if folder else []
        lines += [(line, [*cells[:at], path, *cells[at + 1 :]]) for path in inside] or [(line, cells)]
    return replace(sheet, lines=lines)


def _divide(sheet: Sheet, hits: Hits, options: SourceOptions) -> tuple[list[int], list[str], list[Line]]:
    """The columns of files, the headings, and the lines below them."""
    likeliest = max(hits, key=lambda at: _score(hits[at]))
    headings, body = sheet.headings, sheet.lines
    if not headings:
        wishes = (*options.file_column, options.group_column, options.split_column, *options.label_column)
        headings, body = find_header(sheet, min(hits[likeliest]), likeliest, wishes)
    if File(sheet.path).kind == ".lst":
        return [len(headings) - 1], headings, body
    wanted = split_commas(options.file_column, headings)
    chosen = [at for name in wanted if (at := find_column(headings, name)) is not None]
    if wanted and len(chosen) == len(wanted):
        return list(dict.fromkeys(chosen)), headings, body
    ranks = {at: _rank_as_files(headings[at], hits[at].values()) for at in sorted(hits) if at < len(headings)}
    candidates = [at for at in ranks if ranks[at] == max(ranks.values())]
    best = max(candidates, key=lambda at: (plain(headings[at]) in FILE_WORDS, max(map(len, hits[at].values()))))
    if all(_name_the_same_files(hits[at], hits[best]) for at in candidates):
        return [best], headings, body
    columns = replace(sheet, headings=headings, lines=body).columns()
    unknown = next((name for name in wanted if find_column(headings, name) is None), "")
    raise DataError(unclear(sheet.path, columns, "file", unknown, candidates) + ", or several, as a,b")


def _rank_as_files(heading: str, cells: Collection[str]) -> tuple[bool, ...]:
    """How much a column whose cells name images looks like the column of files. The larger, the likelier."""
    has_extensions = has_image(cells)
    has_other_role = is_about_labels(heading) or not MASK_WORDS.isdisjoint(words(heading))
    is_distinct = len(set(cells)) == len(cells) > 1
    has_words = not _are_numbers(cells)
    looks_like_files = has_extensions or plain(heading) in FILE_WORDS or (is_distinct and has_words)
    if looks_like_files and not has_other_role:
        return True, has_extensions
    is_headed = not re.fullmatch(r"(unnamed\d+)?", plain(heading))  # pandas leaves its index unnamed
    return False, has_extensions, not has_other_role, is_distinct, has_words, is_headed


def _name_the_same_files(one: Mapping[int, str], other: Mapping[int, str]) -> bool:
    """In each line, one path is the end of the other."""
    for line, cell in one.items():
        shorter, longer = sorted([names_in(cell), names_in(other.get(line, "?"))], key=len)
        if longer[len(longer) - len(shorter) :] != shorter:
            return False
    return True


def _are_numbers(cells: Iterable[str]) -> bool:
    return all(map(str.isdecimal, cells))


def _row_for_each_file(body: list[Line], chosen: Sequence[int]) -> tuple[list[int], list[Line]]:
    """Each file of a row gets a copy of the row, with its name in the first chosen column. Also, where it stood."""
    if len(chosen) == 1:
        return [chosen[0]] * len(body), body
    origins, lines = [], []
    for line, cells in body:
        names = {at: cells[at] for at in chosen if at < len(cells) and cells[at] not in MISSING}
        for origin, name in (names or {chosen[0]: ""}).items():
            moved = dict.fromkeys(chosen, "") | {chosen[0]: name}
            origins.append(origin)
            lines.append((line, [moved.get(at, cell) for at, cell in enumerate(cells)]))
    return origins, lines


def _rows_of_images(
    sheet: Sheet, width: int, body: Sequence[Line], names: Sequence[str], files: Sequence[File | None], only_found: bool
) -> list[int]:
    """All but units, totals and remarks. A row whose cells have slipped stays, to be refused."""
    found = [at for at, file in enumerate(files) if file]
    kept = []
    for at, (line, cells) in enumerate(body):
        is_row = found[0] < at < found[-1] and sum(map(bool, cells)) > 1
        if is_row and not names[at] and not only_found:
            raise DataError(f"{sheet.path}: {sheet.unit} {line} has no file name; --only-found drops such rows")
        is_meant = files[at] or is_like(names[at], names[found[0]]) or has_image(cells)
        has_slipped = any(cells[width:])
        if is_meant or has_slipped or (is_row and all(cells)):
            kept.append(at)
    return kept


def _is_numbered(sheet: Sheet, columns: list[Column], file_at: int) -> bool:
    kind = File(sheet.path).kind
    is_pairs = (len(columns), file_at) == (2, 0) and not columns[1].heading and is_numeric(columns[1])
    is_caffes = kind in (".txt", ".list", "") and is_pairs and not any(" " in cell for cell in columns[1].cells)
    return kind == ".lst" or is_caffes
