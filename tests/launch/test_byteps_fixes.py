"""The patches to BytePS's source."""

from pathlib import Path

import pytest

from resattn.base.errors import LaunchError
from resattn.launch.byteps_build.fixes import FIXES, Fix


def test_a_fix_that_no_longer_applies_fails_loudly():
    Path("a.cc").write_text("int changed_upstream;")
    with pytest.raises(LaunchError, match="the fix for 'a reason' no longer applies"):
        Fix("a reason", "a.cc", "void old", "int old").apply(Path())


def test_every_fix_has_a_reason():
    assert all(fix.reason for fix in FIXES)
