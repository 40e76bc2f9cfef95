"""How to divide a table into cells, and which of its columns names the images. A sample of its rows decides."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from resattn.base.errors import DataError
from resattn.data.sources.finder import Anywhere, AtRoot, names_in
from resattn.data.sources.options import SourceOptions
from resattn.data.sources.tables.headings import find_column, split_commas, unclear
from resattn.data.sources.tables.nested import search
from resattn.data.sources.tables.sheets import Line, Sheet, are_numbers, as_cell, cell_at, find_header, has_image
from resattn.data.sources.tree import File
from resattn.data.targets.form import Column, is_numeric
from resattn.data.words import FILE_WORDS, MASK_WORDS, is_about_labels, plain, words

_PROBES = 200  # rows from the start, and as many spread over the rest
Hits = dict[int, dict[int, str]]  # by column and then by position among the lines: the cells that name an image


def best_sheet(
    sheets: Iterable[Sheet], at_root: AtRoot, anywhere: Anywhere, options: SourceOptions
) -> tuple[Sheet, Hits] | None:
    """Of the ways to divide a file, the first in which a column names the most images. Nothing if none does."""
    tried: list[tuple[Sheet, Hits]] = []
    for sheet in sheets:
        for expression in *options.file_column, *split_commas(options.file_column, []):
            sheet = _with_file_path(sheet, expression)
        hits = _find_hits(sheet, at_root, anywhere, options)
        tried.append((sheet, hits))
        has_extensions, count = _best_score(hits)
        all_but_a_header = max(len(_probed(sheet)) - 1, 2)
        if has_extensions and count >= all_but_a_header:
            break
    if not tried:
        return None
    sheet, hits = max(tried, key=lambda way: _best_score(way[1]))
    if hits:
        return sheet, hits

    is_config = sheet.path.endswith((".yaml", ".yml"))  # such as Ultralytics' data.yaml, which lists class folders
    if is_config:
        return None
    expanded = _row_for_each_image([way for way, _ in tried], anywhere)
    if not expanded:
        return None
    hits = _find_hits(expanded, at_root, anywhere, options)
    return (expanded, hits) if hits else None


def header_and_body(sheet: Sheet, hits: Hits, options: SourceOptions) -> tuple[list[str], list[Line]]:
    if sheet.headings:
        return sheet.headings, sheet.lines
    likeliest = max(hits, key=lambda at: _score(hits[at]))
    first_hit = min(hits[likeliest])
    wishes = (*options.file_column, options.group_column, options.split_column, *options.label_column)
    return find_header(sheet, first_hit, likeliest, wishes)


def file_columns(sheet: Sheet, headings: list[str], body: list[Line], hits: Hits, options: SourceOptions) -> list[int]:
    """Only `--file-column` can choose more than one."""
    if File(sheet.path).kind == ".lst":
        return [len(headings) - 1]
    wanted = split_commas(options.file_column, headings)
    found = {name: find_column(headings, name) for name in wanted}
    unknown = [name for name, at in found.items() if at is None]
    if wanted and not unknown:
        return [at for at in dict.fromkeys(found.values()) if at is not None]

    ranks = {at: _rank_as_files(headings[at], hits[at].values()) for at in sorted(hits) if at < len(headings)}
    if not ranks:
        cause = f"the images are named in column {min(hits) + 1}, and the header ends at column {len(headings)}"
        raise DataError(f"{sheet.path}: {cause}; give every column a heading")
    candidates = [at for at in ranks if ranks[at] == max(ranks.values())]

    def preference(at: int) -> tuple[bool, int]:
        longest_path = max(map(len, hits[at].values()))
        return plain(headings[at]) in FILE_WORDS, longest_path

    best = max(candidates, key=preference)
    if all(_name_the_same_files(hits[at], hits[best]) for at in candidates):
        return [best]
    columns = replace(sheet, headings=headings, lines=body).columns()
    problem = unclear(sheet.path, columns, "file", unknown[0] if unknown else "", candidates)
    raise DataError(f"{problem}, or several, as a,b")


def _with_file_path(sheet: Sheet, expression: str) -> Sheet:
    """A JMESPath in `--file-column` adds a column with that heading."""
    may_be_jmespath = "." in expression or "[" in expression
    if not may_be_jmespath:
        return sheet
    columns = sheet.columns()
    headings = [column.heading for column in columns]
    if expression in headings:
        return sheet
    values = search(expression, columns)
    if not values:
        return sheet
    body = sheet.lines[-len(values) :]
    lines = [(number, [*row, as_cell(value)]) for (number, row), value in zip(body, values, strict=True)]
    return replace(sheet, lines=lines, headings=[*headings, expression])


def _score(found: Mapping[int, str]) -> tuple[bool, int]:
    """Labels that fit file names by chance have no extension, and repeat."""
    return has_image(found.values()), len(set(found.values()))


def _best_score(hits: Hits) -> tuple[bool, int]:
    return max(map(_score, hits.values()), default=(False, 0))


def _probed(sheet: Sheet) -> list[int]:
    count = len(sheet.lines)
    first = range(min(count, _PROBES))
    spread = range(0, count, count // _PROBES + 1)
    return sorted({*first, *spread})


def _probe(sheet: Sheet, names_image: Callable[[str], object]) -> Hits:
    hits: Hits = {}
    for position in _probed(sheet):
        if position == 0 and _begins_with_count(sheet):
            continue
        _, cells = sheet.lines[position]
        for at, cell in enumerate(cells):
            if 0 < len(cell) < 1000 and names_image(cell):
                hits.setdefault(at, {})[position] = cell
    return hits


def _begins_with_count(sheet: Sheet) -> bool:
    """A count of the rows, as in CelebA, is also the last image's name."""
    (_, first), (_, last) = sheet.lines[0], sheet.lines[-1]
    is_lone_number = cell_at(first, 0).isdecimal() and not any(first[1:])
    return is_lone_number and len(last) > 1


def _find_hits(sheet: Sheet, at_root: AtRoot, anywhere: Anywhere, options: SourceOptions) -> Hits:
    def is_at_root(cell: str) -> bool:
        try:
            return bool(at_root.find(cell))
        except DataError:  # several fit, which matters only if this turns out to be the column of files
            return True

    def is_anywhere(cell: str) -> bool:
        return is_at_root(cell) or anywhere.has_name(anywhere.respelled(cell, options.hashed_names))

    hits = _probe(sheet, is_at_root)
    if any(has_image(found.values()) for found in hits.values()):  # then the tree need not be indexed
        return hits
    return _probe(sheet, is_anywhere)


def _row_for_each_image(ways: Sequence[Sheet], anywhere: Anywhere) -> Sheet | None:
    """A row may name a folder, such as a patient's, and then stands for the images in it."""

    def most_folders_in_a_column(way: Sheet) -> int:
        return max(map(len, _probe(way, anywhere.folder).values()), default=0)

    sheet = max(ways, key=most_folders_in_a_column)
    hits = _probe(sheet, anywhere.folder)
    if not hits:
        return None
    folder_at = max(hits, key=lambda at: len(set(hits[at].values())))
    if not _labels_folders([sheet.lines[position][1] for position in hits[folder_at]], folder_at):
        return None

    lines = []
    for line, cells in sheet.lines:
        folder = anywhere.folder(cell_at(cells, folder_at))
        images = list(folder.images()) if folder else []
        for image in images:
            path = image.path.removeprefix(anywhere.top.join(""))
            lines.append((line, [*cells[:folder_at], path, *cells[folder_at + 1 :]]))
        if not images:
            lines.append((line, cells))
    return replace(sheet, lines=lines)


def _labels_folders(rows: Sequence[list[str]], folder_at: int) -> bool:
    """A glossary names folders too, but describes each differently."""
    names_each_once = len({cells[folder_at] for cells in rows}) == len(rows)
    others = [Column("", cells) for at, cells in enumerate(zip(*rows, strict=False)) if at != folder_at]
    has_labels = any(is_numeric(column) or column.has_repeats for column in others)
    return len(rows) > 1 and names_each_once and has_labels


def _rank_as_files(heading: str, cells: Collection[str]) -> tuple[bool, ...]:
    """How much a column whose cells name images looks like the column of files. The larger, the likelier."""
    has_extensions = has_image(cells)
    has_other_role = is_about_labels(heading) or not MASK_WORDS.isdisjoint(words(heading))
    is_distinct = len(set(cells)) == len(cells) > 1
    has_words = not are_numbers(cells)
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
