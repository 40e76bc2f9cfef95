"""metrics.jsonl, and a checkpoint's copy of it."""

import json
from pathlib import Path

from resattn.model.metrics_file import MetricsFile


def test_a_checkpoint_copies_no_long_metric_and_resuming_keeps_those_of_the_folder():
    file, long = MetricsFile(Path("m.jsonl")), list(range(9000))
    file.append({"step": 1, "table": long})
    copy = file.copy()
    file.append({"step": 2, "table": long})
    MetricsFile(Path("m.jsonl"), copy)
    assert copy == b'{"step": 1}\n' and json.loads(Path("m.jsonl").read_text()) == {"step": 1, "table": long}
