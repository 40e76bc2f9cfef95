"""From the name that a user gives to the record files of each split."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from resattn.base.errors import DataError
from resattn.data.records.manifest import Manifest, read_manifest

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_WORD = f"(?P<word>(?i:{'|'.join(_SPLITS)}))"
_CHUNK = r"(?:_(?P<chunk>\d+))?"  # from MXNet's --chunks
_PART = r"(?:\.(?P<part>\d+))?"  # ours
_TRAINING = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class _Candidate:
    path: Path
    word: str  # for its split, as the name spells it; empty if it has none
    chunk: int | None
    part: int

    @property
    def split(self) -> str:
        return _SPLITS.get(self.word.lower(), "train")


def find_records(name: str | Path) -> tuple[Path, Manifest | None, dict[str, list[Path]]]:
    """The prefix, manifest and `.rec` files for a prefix, the name of any file of the set, or a folder of one set."""
    prefix = Path(re.sub(r"((_(train|val|test))?(\.\d+)?\.(rec|idx)|\.json)$", "", str(name)))
    if (manifest_path := Path(f"{prefix}.json")).exists():
        manifest = read_manifest(manifest_path)
        listed = {split: [Path(f"{prefix}{end}") for end in entry.files] for split, entry in manifest.splits.items()}
        if missing := [path for parts in listed.values() for path in parts if not path.exists()]:
            raise DataError(f"{missing[0]}: missing, though {manifest_path} lists it; copy or pack it again")
        return prefix, manifest, listed
    found, named = _by_split(_candidates(prefix)), Path(re.sub(r"\.idx$", ".rec", str(name)))
    if named.suffix == ".rec" and named.is_file() and not any(named in parts for parts in found.values()):
        prefix = named.with_suffix("")  # what looked like a split or a part belongs to the name
        found = _by_split(_candidates(prefix))
    if found:
        return prefix, None, found
    inside = [path for path in prefix.glob("*.rec") if _TRAINING.search(path.stem) and not path.name.startswith(".")]
    if len(inside) == 1:
        return find_records(inside[0])
    if near := sorted(inside) or sorted(each.path for each in _candidates(prefix)):
        raise DataError(f"{prefix}: no set has exactly this name; give one of its files, such as {near[0]}")
    source = prefix.name if prefix.name in ("cifar10", "cifar100", "digits", "clutter") else "SOURCE"
    raise DataError(f"{prefix}_train.rec: no such file; pack it with `python tools/im2rec.py {prefix} {source}`")


def has_records(name: str | Path) -> bool:
    try:
        find_records(name)
    except DataError:
        return False
    return True


def named_records(prefix: Path) -> list[Path]:
    """The records that go by this prefix where it has no manifest. Those with a number may be another set."""
    return [each.path for each in _candidates(prefix) if each.chunk is None]


def of_set(paths: list[Path], name: str) -> list[Path]:
    """The files whose name is the set's with at most a chunk and a split. Chunks count up, so a year is none."""
    found = _matching(paths, f"{re.escape(name)}{_CHUNK}(?:[_.-]?{_WORD})?{_PART}")
    numbers = {each.chunk for each in found}
    end = next(number for number in count(0 if 0 in numbers else 1) if number not in numbers)
    return [each.path for each in found if each.chunk is None or each.chunk < end]


def _candidates(prefix: Path) -> list[_Candidate]:
    """PREFIX_train.rec and the like or, where the prefix is the training split's own name, the other splits' names."""
    paths = sorted(prefix.parent.glob("*.rec"))
    found = _matching(paths, f"{re.escape(prefix.name)}{_CHUNK}(?:[_.-]{_WORD})?{_PART}")
    if found and not any(each.word for each in found) and (word := _TRAINING.search(prefix.name)):
        before, after = map(re.escape, (prefix.name[: word.start()], prefix.name[word.end() :]))
        others = _matching(paths, f"{before}{_WORD}{after}{_CHUNK}{_PART}")
        found += [each for each in others if each.split != "train"]
    return found


def _matching(paths: list[Path], pattern: str) -> list[_Candidate]:
    return [
        _Candidate(path, match["word"] or "", int(match["chunk"]) if match["chunk"] else None, int(match["part"] or 0))
        for path in paths
        if (match := re.fullmatch(pattern, path.stem))
    ]


def _by_split(candidates: list[_Candidate]) -> dict[str, list[Path]]:
    # Beside a training split that has no number, PREFIX_1 or PREFIX_256 is another set.
    if any(each.split == "train" and each.chunk is None for each in candidates):
        others = {each.chunk for each in candidates if each.split == "train"} - {None}
        candidates = [each for each in candidates if each.chunk not in others]
    spellings: dict[str, dict[str, list[Path]]] = defaultdict(dict)
    for word in dict.fromkeys(each.word for each in candidates):
        alike = [each for each in candidates if each.word == word]
        if paths := [each.path for each in _one_sequence(alike) if not _is_empty_pair(each.path)]:
            spellings[alike[0].split][word] = paths
    found = {}
    for split, spelt in spellings.items():
        word = split if split in spelt else max(spelt, key=len)
        if word != split and len(rivals := [paths[0] for other, paths in spelt.items() if other]) > 1:
            raise DataError(f"{rivals[0]}: this and {rivals[1]} could each be the {split} split; move one away")
        found[split] = spelt[word]
    return found


def _one_sequence(alike: list[_Candidate]) -> list[_Candidate]:
    """One split's files, whose numbers count up from the start. A number far beyond is a size or a year."""
    files = [each for each in alike if each.chunk is None]
    numbers = [each.part for each in files]
    if not files:
        files, numbers = alike, [each.chunk or 0 for each in alike]
    ordered = sorted(set(numbers))
    start = min(ordered[0], 1)
    end = start + sum(number == start + place for place, number in enumerate(ordered))
    if beyond := [number for number in ordered if end < number <= 2 * len(ordered) + 1]:
        after = files[numbers.index(beyond[0])].path
        raise DataError(f"{after}: the file with the number {end} is missing before it; copy that, or close the gap")
    return [each for each, number in zip(files, numbers, strict=True) if number < end]


def _is_empty_pair(path: Path) -> bool:
    """MXNet's im2rec writes one for a list that its ratios left empty."""
    return all(each.exists() and not each.stat().st_size for each in (path, path.with_suffix(".idx")))
