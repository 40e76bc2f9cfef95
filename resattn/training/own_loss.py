"""`--loss mine.py:loss`: the user's function, and the outputs that it gets."""

import inspect

from mxnet.ndarray import NDArray

from resattn.loop.task import Tensors
from resattn.own.part import Part


class OwnLoss:
    def __init__(self, part: Part) -> None:
        self._part, self._function = part, part.load()
        masks = inspect.signature(self._function).parameters.get("masks")
        self.takes_masks = masks is not None and masks.kind is masks.KEYWORD_ONLY and "masks" not in part.kwargs

    def __call__(self, outputs: Tensors, targets: NDArray) -> NDArray:
        logits, *further = outputs
        keywords = {"masks": list(further.pop())} if self.takes_masks else {}
        losses = self._function(logits, targets, *further, **keywords)
        if not isinstance(losses, NDArray) or losses.shape not in ((len(logits),), (len(logits), 1)):
            found = f"shape {losses.shape}" if isinstance(losses, NDArray) else f"a {type(losses).__name__}"
            raise self._part.wrong_result(found, "an NDArray with a loss for each image")
        return losses.reshape(-1)
