"""What a source holds: its images, and the files that may be tables."""

import glob
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial
from itertools import islice

from resattn.base.errors import DataError
from resattn.base.messages import some
from resattn.data.sources.finder import Anywhere, AtRoot
from resattn.data.sources.folders import SourcePart, find_parts
from resattn.data.sources.options import flag_of
from resattn.data.sources.request import ReadRequest
from resattn.data.sources.tables.listings import Listing
from resattn.data.sources.tables.matching import read_listing
from resattn.data.sources.tables.nested import cell_value, leaf_paths, quoted
from resattn.data.sources.tables.sheets import SHEETS, has_image
from resattn.data.sources.tables.table_file import TableFile, table_files
from resattn.data.sources.tree import File, Folder
from resattn.data.words import split_in_path, words

_PROSE = re.compile(r"readme|licen[cs]e|citation|changelog|requirements|submission|checksum|md5|sha\d+sum", re.I)
_UNREAD_TABLES = (".dat", ".data", ".arff", ".pkl", ".h5", ".hdf5", ".db", ".sqlite", ".feather")
_SIDECARS = (".cls", ".txt", ".json", ".xml")


class Source:
    """A folder or an archive, or with `file`, one table in a folder."""

    def __init__(self, top: Folder, request: ReadRequest, file: File | None = None) -> None:
        self.top, self.request, self.file = top, request, file
        self.name = (file or top).path
        self.open = cache(partial(table_files, request=request))

    @cached_property
    def anywhere(self) -> Anywhere:
        return Anywhere(self.request.root or self.top)

    @cached_property
    def parts(self) -> list[SourcePart]:
        return [] if self.file else find_parts(self.top, needs_classes=self.request.options.labels_from == "folders")

    @property
    def has_classes(self) -> bool:
        return bool(self.parts) and self.parts[0].has_classes

    @cached_property
    def images(self) -> list[File]:
        return [row.image for part in self.parts for row in part.rows if isinstance(row.image, File)]

    @cached_property
    def other_files(self) -> dict[File, Folder]:
        """All that are not images, with their folders. Of a table's folder, only the files directly in it."""
        folders = [self.top] if self.file else self.top.walk()
        return {file: folder for folder in folders for file in folder.files if not file.is_image}

    @cached_property
    def sidecars(self) -> list[File]:
        """Files that are each named after an image."""
        files = [] if self.file else [file for file in self.other_files if file.suffix in _SIDECARS]
        if len(files) > 2:  # a README alone is not worth an index of the images
            files = [file for file in files if self.anywhere.has_name(file.stem)]
        return files if len(files) > 2 else []

    @cached_property
    def tables(self) -> list[TableFile]:
        """The candidates for every role."""
        sidecars = set(self.sidecars)
        files = [self.file] if self.file else filter(_may_be_table, self.other_files)
        return [table for file in files if file not in sidecars for table in self.open(file)]

    def relative(self, path: str) -> str:
        return path.removeprefix(self.top.join(""))

    def glob_of(self, table: TableFile) -> str:
        return glob.escape(self.relative(table.path))

    def is_match(self, pattern: str, path: str) -> bool:
        """A pattern is a name, a path within the source, or a path as the shell sees it. ./a.jpg is a path."""
        names = [] if pattern.startswith("./") else [os.path.basename(path)]
        pattern = os.path.normpath(pattern)
        spellings = *names, self.relative(path), os.path.normpath(path)
        return any(spelling == pattern or fnmatchcase(spelling, pattern) for spelling in spellings)

    def matching(self, pattern: str) -> list[TableFile]:
        """A pattern may also end in the name of a workbook's sheet, or be a file outside the source."""
        files = [file for file in self.other_files if self.is_match(pattern, file.path)]
        if not files and os.path.isfile(pattern):
            files = [File(pattern)]
        books = [file for file in self.other_files if self.is_match(os.path.dirname(pattern), file.path)]
        sheets = [table for file in books for table in self.open(file) if table.path.endswith(pattern)]
        return sheets + [table for file in files for table in self.open(file)]

    def chosen(self, option: str) -> list[TableFile]:
        """The tables that an option names. Its patterns need not match in the source of `--val` or `--test`."""
        found = []
        for pattern in getattr(self.request.options, option):
            tables = self.matching(pattern)
            if not tables and not self.request.split:
                raise DataError(f"{self.name}: no file matches {flag_of(option)} {shlex.quote(pattern)}")
            found += tables
        return list(dict.fromkeys(found))

    def ignore(self, patterns: Sequence[str]) -> None:
        for pattern in patterns:
            tables = self.matching(pattern)
            removed = self.top.remove(partial(self.is_match, pattern)) or [table.path for table in tables]
            if not removed and not self.request.split:
                raise DataError(f"{self.name}: nothing matches --ignore {shlex.quote(pattern)}")
            self.request.remarks.leave_out("path", "by --ignore", removed)
            for table in tables:
                self.open(table.file).remove(table)
            for stale in "anywhere", "parts", "images", "other_files", "sidecars", "tables":
                vars(self).pop(stale, None)

    def listing(self, table: TableFile) -> Listing | None:
        folder = self.other_files.get(table.file)
        name = self.relative(table.path) if folder else table.path.removeprefix(os.path.dirname(table.file.path))
        split = self.request.split if table.path == self.name else split_in_path(name)
        at_root = AtRoot(self.request.root or folder or self.top)
        return read_listing(table.sheets(), at_root, self.anywhere, split, self.request.options)

    def required_listing(self, table: TableFile) -> Listing:
        if listing := self.listing(table):
            return listing
        cause = f"it is empty, or its rows name no image in or below {self.anywhere.top.path}; is --root right?"
        raise DataError(f"{table.path}: {nested_names(table) or cause}")

    def mentions_images(self, table: TableFile) -> bool:
        """Whether its bytes hold the names of two images, in whatever format and encoding."""
        if table.worksheet:
            return False
        with suppress(DataError):
            text = table.uncompressed.read().replace(b"\0", b"").decode(errors="replace")  # UTF-16 has zeros between
            names = (name for name in set(re.findall(r"[\w.-]+", text)) if len(name) > 3 and not name.isdecimal())
            first_two = list(islice(filter(self.anywhere.has_name, names), 2))
            return len(first_two) == 2
        return False


def nested_names(table: TableFile) -> str:
    """Advice for a table that names the images inside its cells."""
    for sheet in table.sheets():
        cells = [(column.heading, cell) for column in sheet.columns() for cell in column.cells[:1]]
        nested = [(heading, value) for heading, cell in cells if (value := cell_value(cell)) != cell]
        leaves = [leaf for heading, value in nested for leaf in leaf_paths(value, quoted(heading))]
        if paths := [shlex.quote(path) for path, leaf in leaves if has_image([str(leaf)])]:
            return f"its file names are nested; give --file-column {some(paths)}"
    return ""


def _may_be_table(file: File) -> bool:
    """Excel keeps a lock file, ~$NAME, beside an open workbook."""
    is_table = file.kind in (*SHEETS, *_UNREAD_TABLES) or (not file.suffix and "metadata" in words(file.name))
    return is_table and not _PROSE.search(file.name) and not file.name.startswith("~$")
