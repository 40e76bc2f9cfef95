"""`--augment`: the user's operators in the DALI pipeline."""

from collections.abc import Iterator
from typing import Any

from nvidia.dali.data_node import DataNode

from resattn.base.errors import DataError
from resattn.base.user_code.part import Part


class OwnAugment:
    def __init__(self, part: Part) -> None:
        self._part = part
        with part.opened() as function:
            self._function, self._kwargs = function.func, function.keywords

    def __call__(self, images: DataNode) -> DataNode:
        """Called once for each epoch's pipeline, while its graph is defined."""
        with self._part.reporting_errors():
            changed = self._function(images, **self._kwargs)
        if not isinstance(changed, DataNode):
            raise self._part.wrong_result(f"a {type(changed).__name__}", "images from DALI's operators")
        # A node does not know its type. This changes no pixel, and fails for floats, whose scale might be any.
        return changed | changed

    def checked(self, batches: Iterator[tuple[Any, Any]], size: tuple[int, int]) -> Iterator[tuple[Any, Any]]:
        """Most faults show only when the pipeline runs."""
        try:
            for images, labels in batches:
                if images.shape[1:] != (3, *size):
                    channels, height, width = images.shape[1:]
                    found = f"images of {height} x {width} x {channels}"
                    raise self._part.wrong_result(found, f"{size[0]} x {size[1]} x 3 as it got them")
                yield images, labels
        except RuntimeError as error:
            cause = " ".join(str(error).partition("Stacktrace")[0].split())
            if "operator `|` must be of integral type" in cause:
                expected = "uint8 from 0 to 255; keep that scale, and end with fn.cast(images, dtype=types.UINT8)"
                raise self._part.wrong_result("floats", expected) from error
            raise DataError(f"{self._part.path}: DALI cannot run {self._part.function}: {cause}") from error
