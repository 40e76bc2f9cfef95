import json
from pathlib import Path

import pytest
from support import manifest, read_with_mxnet, write_shapes

from resattn.base.errors import DataError
from resattn.data.dataset import open_dataset
from resattn.data.records.manifest import FORMAT


@pytest.fixture(autouse=True)
def old_set(in_empty_folder, cli):
    write_shapes(Path("images"), [2, 2], seed=0)
    cli("im2rec", "old", "images")


def test_a_renamed_set_opens():
    for path in Path().glob("old*"):
        path.rename(path.name.replace("old", "new"))
    assert len(open_dataset("new").split("train")) == len(read_with_mxnet("new_train.rec")) == 4


def test_a_newer_manifest_is_refused():
    Path("old.json").write_text(json.dumps(manifest("old") | {"format": FORMAT + 1}))
    with pytest.raises(DataError, match="newer"):
        open_dataset("old")
