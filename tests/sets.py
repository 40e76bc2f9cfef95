"""Data sets to pack, in which each image shows its true class, and a way to read back what was packed."""

import io
import json
import re
import shlex
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image
from support import encoded, manifest

from resattn.data.records.recordio import decode_payload, walk

BIRDS = ["crow", "lark", "wren"]
NUMBERS = ["0", "1", "2"]
TAGS = "--task", "multilabel"


def packing(cli):
    """A fixture's body: pack into `p`, in this process."""
    return lambda *flags: cli("im2rec", "p", *flags, "-j", 1)


def pixels(key, label):
    """Noise, of which the brightest channel tells the label."""
    values = np.random.default_rng(zlib.crc32(str(key).encode())).integers(0, 100, (8, 8, 3), np.uint8)
    values[..., label] += 150
    return values


def write(path, content):
    """Bytes and text as they are, and a list as lines."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, bytes | str) else "".join(f"{line}\n" for line in content)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def images(root, pattern, count, start=0, classes=BIRDS):
    """Write images of the classes in turn, and return each one's fields: {p}ath, {s}tem, {c}lass, {k} and {n}."""
    rows = []
    for n in range(start, start + count):
        row = {"n": n, "k": n % 3, "c": classes[n % 3]}
        path = pattern.format(**row)
        write(Path(root, path), encoded(pixels((root, path), n % 3), "JPEG" if path.endswith("jpg") else "PNG"))
        rows.append({**row, "p": path, "s": path.rpartition(".")[0]})
    return rows


def table(path, header, pattern, rows):
    write(path, [*([header] if header else []), *(pattern.format(**row) for row in rows)])


def records(split, prefix="p"):
    """Each record's labels, and the class that its image shows."""
    found = [decode_payload(payload) for _, payload in walk(Path(f"{prefix}_{split}.rec"))]
    return [(labels, int(np.asarray(Image.open(io.BytesIO(image))).mean((0, 1)).argmax())) for labels, image in found]


def names(split, prefix="p"):
    return [json.loads(line) for line in Path(f"{prefix}_{split}.names").read_text().splitlines()]


def packed(classes=BIRDS, prefix="p"):
    """The number of images in each split, once each is seen to carry the name of the class that it shows."""
    described = manifest(prefix)
    for split in described["splits"]:
        pairs = Counter(
            (described["classes"][int(labels[0])], classes[shown]) for labels, shown in records(split, prefix)
        )
        assert all(label == truth for label, truth in pairs), pairs
    return {split: entry["count"] for split, entry in described["splits"].items()}


def recognising(pack):
    """A fixture's body: pack by a layout."""

    def run(layout, *arguments):
        """The printed options, without the layout, must give the same files."""
        options, *_ = re.findall(rf"Layout: {layout}, which stands for (.*)", pack(*arguments).out)
        files = {path: path.read_bytes() for path in Path().glob("p[_.]*")}
        if "--label-column" in options and "--label-column" in arguments:
            arguments = arguments[: arguments.index("--label-column")]
        assert "Layout:" not in pack(*arguments, "--no-layout", *shlex.split(options)).out
        assert files == {path: path.read_bytes() for path in Path().glob("p[_.]*")}

    return run


def tagged(split="train"):
    """Each image's tags by its number, with ? before an unknown one."""
    tags = manifest("p")["classes"]
    numbers = [int(re.findall(r"\d+", Path(name).stem)[-1]) for name in names(split)]
    return {
        n: {tag if label == 1 else f"?{tag}" for tag, label in zip(tags, labels, strict=True) if label != 0}
        for n, (labels, _) in zip(numbers, records(split), strict=True)
    }


def groups(split="train"):
    return len(set(Path(f"p_{split}.groups").read_text().split()))
