"""Which `.lst` files belong to a set, and whether their labels agree. Both steps ask."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from resattn.base.errors import DataError
from resattn.base.messages import Remarks, some
from resattn.data.records.record_files import of_set
from resattn.data.sources.tables.lists import ListEntry, locate, parse_lst
from resattn.data.words import SPLIT_WORDS, plain, split_in


def existing_lists(prefix: str, remarks: Remarks) -> list[Path]:
    """The lists of this set, or every list in PREFIX if that is a folder. MXNet would take all `PREFIX*.lst`."""
    path = Path(prefix)
    if path.is_dir():
        return sorted(path.glob("*.lst"))
    alike = sorted(found for found in path.parent.glob("*.lst") if found.name.startswith(path.name))
    own = of_set(alike, path.name)
    if others := [str(found) for found in alike if found not in own]:
        remarks.note(
            f"Left alone as another set's: {some(others)}. To pack a list, give its name without .lst as PREFIX"
        )
    return own


def review_lists(lists: Sequence[Path], root: Path, remarks: Remarks) -> None:
    """Refuse lists whose labels are known to be wrong, and warn of those that can hardly be meant."""
    entries = read_entries([*lists, *same_set(lists[0])])
    refuse_wrong_labels(entries, root)
    labels = {tuple(entry.labels) for lst in lists for entry in entries.get(lst, [])}
    if len(labels) == 1:
        advice = "put each class's images in a folder, and list them with --recursive"
        remarks.warn(f"{lists[0]}: every label is {min(labels)[0]:g}, so there is nothing to learn; {advice}")
    if hidden := [lst for lst in lists if lst.name.startswith(".")]:
        remarks.warn(f"{hidden[0]} and its .rec are hidden files; end PREFIX with a name, as in {hidden[0].parent}/set")


def same_set(lst: Path) -> list[Path]:
    """The lists beside it whose names differ only in the split."""
    return [each for each in sorted(lst.parent.glob("*.lst")) if _set_name(each) == _set_name(lst)]


def read_entries(lists: Sequence[Path]) -> dict[Path, list[ListEntry]]:
    entries = {}
    for lst in dict.fromkeys(lists):
        with suppress(DataError):  # a damaged list is refused when it is packed
            entries[lst] = list(parse_lst(lst))
    return entries


def refuse_wrong_labels(entries: Mapping[Path, Sequence[ListEntry]], root: Path) -> None:
    """Where each folder has one label, a class folder must have the same one in every list and split folder."""
    labels: dict[tuple[Path, str], set[float]] = defaultdict(set)
    for lst, own in entries.items():
        for entry in own:
            labels[lst, os.path.dirname(entry.path)].add(entry.labels[0])
    if any(len(found) > 1 for found in labels.values()):
        return
    seen: dict[tuple[str, ...], tuple[Path, str]] = {}
    for lst, folder in labels:
        other, other_folder = seen.setdefault(_without_splits(folder), (lst, folder))
        if labels[other, other_folder] == labels[lst, folder]:
            continue
        if folder == other_folder:
            cause = f"{other} and {lst} give {folder} different labels, since one of them lacks a class folder"
            sources = _source_arguments({each: entries[each] for each in (other, lst)}, root)
        else:
            cause = f"{root}: {other_folder} and {folder} would get different labels, and differ only in their split"
            sources = [str(root)]
        prefix = lst.with_name(_set_name(lst) or "set")
        command = shlex.join(["resattn", "im2rec", str(prefix), *sources])
        raise DataError(f"{cause}; delete this set's .lst files, if any, and run `{command}`")


def _set_name(lst: Path) -> str:
    return "_".join(word for word in re.split(r"[_.-]", lst.stem) if not split_in(word))


def _without_splits(folder: str) -> tuple[str, ...]:
    """The last name may be a class such as test_tube, so it goes only if it is a split's and no more."""
    *above, last = folder.split("/")
    names = [name for name in above if not split_in(name)]
    if plain(last) not in SPLIT_WORDS:
        names.append(last)
    return tuple(names)


def _source_arguments(entries: Mapping[Path, Sequence[ListEntry]], root: Path) -> list[str]:
    """The arguments of our own form that pack these lists' folders as one set."""
    roots = {split_in(lst.stem) or "train": _root_of(own, root) for lst, own in entries.items()}
    arguments = [roots.pop("train", "TRAIN")]
    for split, folder in roots.items():
        arguments += [f"--{split}", folder]
    return arguments


def _root_of(entries: Sequence[ListEntry], root: Path) -> str:
    """The folder that a list was made from: this root, or one beside it."""
    for folder in root, *sorted(root.parent.iterdir()):
        if all(locate(folder, entry.path).exists() for entry in entries):
            return str(folder)
    return "FOLDER"
