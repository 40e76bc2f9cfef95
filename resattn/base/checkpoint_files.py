"""The names of the files in a checkpoint's folder, which no output may replace."""

import re
from pathlib import Path

INFO, WEIGHTS, GRAPH, SUMS = "checkpoint.json", "net.params", "graph.json", "SHA256SUMS"
IMAGES = "images.npz"  # perceptual hashes of all that the weights were trained on, and the held-out positions


def user_files(path: Path) -> list[Path]:
    """The files that the user has put into a checkpoint's folder."""
    ours = rf"{INFO}|{WEIGHTS}|{GRAPH}|{IMAGES}|{SUMS}|state\.npz|rank-\d+\.npz|log\.txt|metrics\.jsonl"
    return [each for each in path.iterdir() if not re.fullmatch(ours, each.name)] if path.is_dir() else []
