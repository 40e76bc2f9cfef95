"""PREFIX.json: what the records cannot say about themselves."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from resattn.base.errors import DataError
from resattn.data.images import Storage

FORMAT = 2


@dataclass(frozen=True)
class SplitEntry:
    count: int
    class_counts: list[int]  # the images of each class or tag; empty for real numbers
    files: list[str]  # what follows the prefix in each name, so that a set can be renamed
    grouped: bool = False  # each .rec has a .groups beside it, with a number on a line for each record


@dataclass(frozen=True)
class Manifest:
    classes: list[str]  # or the tags, or the quantities
    ordered: bool  # the order of the classes means something: they are numbers, or the user gave it
    splits: dict[str, SplitEntry]
    image_size: list[int] | None  # height and width, where all images share them
    mean: list[float]  # of the training pixels, RGB, from 0 to 255
    std: list[float]
    storage: Storage
    task: str = "classification"  # format 1 knew no other

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1, ensure_ascii=False) + "\n"


def read_manifest(path: Path) -> Manifest:
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields.pop("format")) > FORMAT:
            raise DataError(f"{path}: manifest format {version} is newer than this resattn reads; upgrade it")
        fields["splits"] = {name: SplitEntry(**entry) for name, entry in fields["splits"].items()}
        fields["storage"] = Storage(**fields["storage"])
        return Manifest(**fields)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{path}: not a resattn manifest ({error!r}); delete it or move it away") from error
