"""The table reader, step one: match each row of a table to the file that it means."""

from collections.abc import Iterable, Sequence

from resattn.base.errors import DataError
from resattn.base.messages import some
from resattn.data.sources.finder import Anywhere, AtRoot
from resattn.data.sources.options import SourceOptions
from resattn.data.sources.table import Row
from resattn.data.sources.tables.file_column import Hits, best_sheet, file_columns, header_and_body
from resattn.data.sources.tables.listings import Listing
from resattn.data.sources.tables.sheets import Line, Sheet, are_numbers, as_columns, cell_at, has_image, is_like
from resattn.data.sources.tree import File
from resattn.data.targets.form import MISSING, Column, is_numeric


def read_listing(
    sheets: Iterable[Sheet], at_root: AtRoot, anywhere: Anywhere, split: str, options: SourceOptions
) -> Listing | None:
    """`sheets` are the ways to divide one file. Nothing if no column names images."""
    best = best_sheet(sheets, at_root, anywhere, options)
    if not best:
        return None
    sheet, hits = best
    if sheet.fault:
        raise DataError(sheet.fault)
    headings, body = header_and_body(sheet, hits, options)
    chosen = file_columns(sheet, headings, body, hits, options)
    file_at = chosen[0]
    origins, body = _row_for_each_file(body, chosen)

    facts = []
    names = [cell_at(cells, file_at) for _, cells in body]
    paths = [anywhere.respelled(name, options.hashed_names) for name in names]
    files = [at_root.find(path) for path in paths]
    starts = [at_root.root.path]
    if not any(files):
        files, starts = anywhere.find_all(sheet.path, paths, split, [cells for _, cells in body])
        facts.append(f"its paths start in {some(starts, 3)}")

    fruitful = {at for at, file in zip(origins, files, strict=True) if file}
    if idle := set(chosen) - fruitful:
        alternatives = _columns_of_names(hits, len(headings))
        fitted_by_chance = not alternatives or file_at in hits
        if fitted_by_chance and not fruitful:
            return None
        raise DataError(_names_no_image(sheet, headings, min(idle), alternatives))

    kept = _rows_of_images(sheet, len(headings), body, names, files, options.only_found)
    line_numbers = [number for number, _ in body]
    if others := sorted(set(range(len(body))) - set(kept)):
        left_out = some([str(line_numbers[at]) for at in others])
        facts.append(f"{sheet.unit} {left_out} left out, as naming no image")
    absent = {names[at] for at in kept if not files[at]}
    if absent and options.only_found:
        facts.append(f"the rows of {len(absent)} missing images left out")
        kept = [at for at in kept if files[at]]

    columns = as_columns(sheet, headings, [body[at] for at in kept])
    start = "" if starts[0] == "." else f"{starts[0]}/"
    place = f"{sheet.path}: {sheet.unit}"
    rows = []
    for at in kept:
        image = files[at] or File(start + names[at].lstrip("/"))  # where it should have been
        rows.append(Row(image, cells=(), split="", listed_in=place, line=line_numbers[at], missing=not files[at]))
    numbered = _is_numbered(sheet, columns, file_at)
    return Listing(sheet.path, rows, columns, file_at, split, facts, numbered, sheet.class_names, chosen[1:])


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


def _columns_of_names(hits: Hits, width: int) -> list[int]:
    """Those that name images by more than a bare number."""
    return [at for at, found in hits.items() if at < width and not are_numbers(found.values())]


def _names_no_image(sheet: Sheet, headings: Sequence[str], idle: int, alternatives: Sequence[int]) -> str:
    titles = [repr(heading) if heading else str(number) for number, heading in enumerate(headings, 1)]
    offered = " or ".join(titles[at] for at in alternatives)
    remedy = f"try --file-column {offered}" if offered else "take it out of --file-column"
    return f"{sheet.path}: the column {titles[idle]} names no image; {remedy}"


def _rows_of_images(
    sheet: Sheet, width: int, body: Sequence[Line], names: Sequence[str], files: Sequence[File | None], only_found: bool
) -> list[int]:
    """All but units, totals and remarks. A row whose cells have slipped stays, to be refused."""
    found = [at for at, file in enumerate(files) if file]
    first, last = found[0], found[-1]
    kept = []
    for at, (line, cells) in enumerate(body):
        has_several_cells = sum(map(bool, cells)) > 1
        is_row = first < at < last and has_several_cells
        if is_row and not names[at] and not only_found:
            raise DataError(f"{sheet.path}: {sheet.unit} {line} has no file name; --only-found drops such rows")
        means_an_image = files[at] or is_like(names[at], names[first]) or has_image(cells)
        has_slipped = any(cells[width:])
        is_full_row = is_row and all(cells)
        if means_an_image or has_slipped or is_full_row:
            kept.append(at)
    return kept


def _is_numbered(sheet: Sheet, columns: list[Column], file_at: int) -> bool:
    """Whether it is MXNet's list, or Caffe's: a path and one number on each line, without a header."""
    kind = File(sheet.path).kind
    if kind == ".lst":
        return True
    is_text = kind in (".txt", ".list", "")
    if not is_text or len(columns) != 2 or file_at != 0:
        return False
    labels = columns[1]
    has_several_numbers = any(" " in cell for cell in labels.cells)
    return not labels.heading and is_numeric(labels) and not has_several_numbers
