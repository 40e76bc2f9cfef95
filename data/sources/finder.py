"""Find the files that a list names, whichever folder its paths start in."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial
from typing import TypeVar
from urllib.parse import unquote

from resattn.base.errors import DataError
from resattn.data.images import EXTENSIONS
from resattn.data.sources.folders import masks_among
from resattn.data.sources.tree import File, Folder
from resattn.data.words import MASK_WORDS, plain, split_in, words

Entry = TypeVar("Entry", File, Folder)
Matches = dict[str, list[File]]  # the files that one path would mean, under each folder in which it could start
_DEPTH = 6
_ABSOLUTE = re.compile(r"[/\\]|[a-z0-9]+:[/\\]", re.I)
_UPLOAD = re.compile(r"(?:.*/)?([0-9a-f]{8}-([^/]+))")


class AtRoot:
    """Paths that start in one folder. They may lack their extension, or have another letter case."""

    def __init__(self, root: Folder) -> None:
        self.root = root
        self._folder = cache(partial(_folder_at, root))
        self._spellings = cache(_by_spelling)

    def find(self, name: str) -> File | None:
        start, _, last = name.replace("\\", "/").rpartition("/")
        if not (folder := self._folder(start)):
            return None
        if isinstance(file := folder.entries.get(last), File):
            return file if file.may_be_image else None
        matches = self._spellings(folder).get(_folded(last), [])
        is_hidden = last.startswith(".") and folder.on_disk and os.path.isfile(folder.join(last))
        if is_hidden and not matches:  # folders leave such files out, but this one is asked for
            return File(folder.join(last))
        return _only(matches, name)


class Anywhere:
    """Paths that start in any folder below one, perhaps in several, or on another machine."""

    def __init__(self, top: Folder) -> None:
        self.top = top

    @cached_property
    def _files(self) -> dict[str, list[File]]:
        return _by_endings(file for folder in self.top.walk(_DEPTH) for file in folder.files if file.is_image)

    @cached_property
    def _folders(self) -> dict[str, list[Folder]]:
        return _by_endings(folder for folder in self.top.walk(_DEPTH) if folder is not self.top)

    @cached_property
    def _by_upload_name(self) -> dict[str, str]:
        return {_upload_name(file.name): file.name for files in self._files.values() for file in files}

    @cached_property
    def _by_number(self) -> dict[str, str]:
        return {stem.lstrip("0"): stem for stem in self._files if stem.isdecimal()}

    def has_name(self, path: str) -> bool:
        """Whether an image has the path's last name, in whichever folder."""
        names = names_in(path)
        if _key(names[-1:]) not in self._files:
            return False
        begins_with_separator = len(names) > 1 and re.search(r"[,;|\t]", names[0])
        is_two_cells = begins_with_separator and _key(names[:1]) not in self._folders
        return not is_two_cells

    def folder(self, name: str) -> Folder | None:
        """The one folder whose path ends so."""
        names = names_in(name)
        found = [each for each in self._folders.get(_key(names), []) if _start_of(each.path, names) is not None]
        return found[0] if len(found) == 1 else None

    def respelled(self, cell: str, is_hashed: bool) -> str:
        """A spreadsheet drops the leading zeros of a number."""
        if cell.isdecimal() and not self.has_name(cell):
            return self._by_number.get(cell.lstrip("0"), cell)
        return self._unhashed(cell) if is_hashed else cell

    def _unhashed(self, url: str) -> str:
        """The file that one of Label Studio's URLs means: an upload as it is stored, or else its original."""
        if local_path := unquote(url.partition("/data/local-files/?d=")[2]):
            return f"/{local_path}"
        upload = _UPLOAD.fullmatch(unquote(url))
        if not upload:
            return url
        stored, original = upload.groups()
        return stored if self.has_name(stored) else self._by_upload_name.get(original, stored)

    def find_all(
        self, listed_in: str, paths: Sequence[str], split: str, rows: Sequence[Sequence[str]]
    ) -> tuple[list[File | None], list[str]]:
        """The files, and the folders in which their paths start. A row's other cells may name that folder."""
        matches = self._match_all(paths)
        alike = _by_hints(paths, rows, split, set().union(*matches))
        files: list[File | None] = [None] * len(paths)
        used: set[str] = set()
        for (own_split, named), positions in alike.items():
            ranks = self._choose_starts(listed_in, [(paths[at], matches[at]) for at in positions], own_split, named)
            for at in positions:
                possible = matches[at].keys() & ranks.keys()
                if start := min(possible, key=ranks.__getitem__, default=None):
                    files[at] = _only(matches[at][start], paths[at])
                    used.add(start)
        return files, sorted(used)

    def _match_all(self, paths: Sequence[str]) -> list[Matches]:
        """Leading folders that are not here are dropped, equally from all paths."""
        names = list(map(names_in, paths))
        for dropped in range(max(map(len, names), default=0)):
            matches = [self._match(path, own, dropped) for path, own in zip(paths, names, strict=True)]
            if any(matches):
                return matches
        return [{} for _ in paths]

    def _match(self, path: str, names: list[str], dropped: int) -> Matches:
        """A relative path that loses its split's folder does not move to another split's."""
        cut = min(dropped, len(names) - 1)
        lost, kept = names[:cut], names[cut:]
        lost_split = "" if _ABSOLUTE.match(path) else "".join(map(split_in, lost))
        found: Matches = {}
        for file in self._files.get(_key(kept), []):
            start = _start_of(file.path, kept)
            if start is None:
                continue
            is_in_other_split = lost_split and set(self._splits_of(start)) - {lost_split}
            if not is_in_other_split:
                found.setdefault(start, []).append(file)
        return found

    def _below_top(self, folder: str) -> list[str]:
        return f"{folder}/".removeprefix(os.path.join(self.top.path, "")).split("/")

    def _splits_of(self, folder: str) -> list[str]:
        return list(filter(None, map(split_in, self._below_top(folder))))

    def _choose_starts(
        self, listed_in: str, rows: Sequence[tuple[str, Matches]], split: str, named: frozenset[str]
    ) -> dict[str, int]:
        """The folders that hold the images, ranked. Of two with different images of one name, one drops out."""
        hits = Counter(start for _, found in rows for start in found)
        if len(hits) < 2:
            return hits
        exact = {start for path, found in rows for start, files in found.items() if _is_exact(path, files[0])}
        near = os.path.join(os.path.dirname(listed_in), "")

        def preference(start: str) -> tuple[int, ...]:
            names = self._below_top(start)
            holds_masks = any(word in MASK_WORDS for name in names for word in (plain(name), *words(name)))
            is_of_its_split = (split or "train") in self._splits_of(start)
            times_named = len(named.intersection(map(plain, names)))
            is_near_the_list = f"{start}/".startswith(near)
            has_every_image = hits[start] == len(rows)
            return not holds_masks, is_of_its_split, times_named, is_near_the_list, start in exact, has_every_image

        preferences = {start: preference(start) for start in hits}
        row_for_each_set_of_rivals = {frozenset(found): found for _, found in rows if len(found) > 1}
        shared: dict[str, list[Matches]] = defaultdict(list)
        for found in row_for_each_set_of_rivals.values():
            for start in found:
                shared[start].append(found)
        chosen: dict[str, int] = {}
        for start in sorted(sorted(hits), key=preferences.__getitem__, reverse=True):
            rival = _rival(start, shared[start], chosen)
            if rival is None:
                chosen[start] = len(chosen)
            elif preferences[rival] == preferences[start]:
                raise DataError(f"{listed_in}: its images may be those in {rival} or in {start}; choose with --root")
        return chosen


def _by_hints(
    paths: Sequence[str], rows: Sequence[Sequence[str]], split: str, starts: set[str]
) -> dict[tuple[str, frozenset[str]], list[int]]:
    """The rows' positions, by the split and the folders that their other cells name."""
    folder_names = {plain(name) for start in starts for name in start.split("/")}
    split_of = cache(lambda cell: split_in(cell) if len(cell) < 20 else "")
    name_of = cache(plain)
    alike = defaultdict(list)
    for at, cells in enumerate(rows):
        hints = [cell for cell in cells if cell != paths[at]] if len(starts) > 1 else []
        own_split = next(filter(None, map(split_of, hints)), split)
        named = frozenset(map(name_of, hints)) & folder_names
        alike[own_split, named].append(at)
    return alike


def _rival(start: str, rows: Sequence[Matches], chosen: dict[str, int]) -> str | None:
    """A chosen folder that has a different image under one of this folder's names."""
    for found in rows:
        for other in found.keys() & chosen.keys():
            if found[other][0].read() != found[start][0].read():
                return other
    return None


def _folder_at(root: Folder, path: str) -> Folder | None:
    folder: Folder | File | None = root
    for name in path.split("/"):
        if isinstance(folder, Folder) and name not in ("", "."):
            folder = folder.parent if name == ".." else folder.entries.get(name)
    if isinstance(folder, Folder):
        return folder
    # /cat/a.jpg starts at the root if it can, and is absolute otherwise.
    return Folder(root.join(path)) if root.on_disk and os.path.isdir(root.join(path)) else None


def _by_spelling(folder: Folder) -> dict[str, list[File]]:
    found = defaultdict(list)
    for file in filter(lambda file: file.is_image, folder.files):
        for spelling in _folded(file.name), _stem(_folded(file.name)):
            found[spelling].append(file)
    return found


def _upload_name(name: str) -> str:
    """As Django makes a file name safe."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


def names_in(path: str) -> list[str]:
    if "://" in path:
        path = unquote(path.partition("?")[0])
    return [name for name in _folded(path).replace("\\", "/").split("/") if name not in ("", ".", "..")]


def _key(names: Sequence[str]) -> str:
    return _stem("/".join(names[-2:]))


def _by_endings(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """By its name, and by that with its folder's, since thousands of folders may each hold a 1.png."""
    found = defaultdict(list)
    for entry in entries:
        path = entry.path if "/" in entry.path else os.path.abspath(entry.path)
        names = _folded(path).rsplit("/", 2)
        found[_key(names)].append(entry)
        found[_key(names[-1:])].append(entry)
    return found


def _start_of(path: str, names: Sequence[str]) -> str | None:
    """What is left of the path without its last names, if the folders among them are the same."""
    if path.count("/") < len(names) - 1:
        path = os.path.abspath(path)
    above = path.split("/")[:-1]
    start = len(above) - len(names) + 1
    if list(map(_folded, above[start:])) != names[:-1]:
        return None
    return "/".join(above[:start]) or "."


def _only(matches: Sequence[File], name: str) -> File | None:
    if len(matches) > 1:
        matches = [file for file in matches if _is_exact(name, file)] or matches
        masks = masks_among(matches)
        matches = [file for file in matches if file not in masks]
    if len(matches) > 1:
        raise DataError(f"{name}: this may be {' or '.join(file.path for file in matches)}; list its whole name")
    return matches[0] if matches else None


def _is_exact(name: str, file: File) -> bool:
    return name.lower().endswith(file.suffix)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).lower()


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(EXTENSIONS) else name
