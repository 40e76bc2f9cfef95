"""`--loss mine.py:loss`: the user's function, and the outputs that it gets."""

import inspect

from mxnet.ndarray import NDArray

from resattn.errors import EngineError
from resattn.loop.task import Tensors
from resattn.own.part import Part


class OwnLoss:
    def __init__(self, part: Part) -> None:
        self._part, self._function = part, part.load()
        parameters = inspect.signature(self._function).parameters
        self._after_targets = [each for each in parameters.values() if each.kind is not each.KEYWORD_ONLY][2:]
        masks = parameters.get("masks")
        self.takes_masks = masks is not None and masks.kind is masks.KEYWORD_ONLY and "masks" not in part.kwargs

    def __call__(self, outputs: Tensors, targets: NDArray) -> NDArray:
        logits, *further = outputs
        keywords = {"masks": list(further.pop())} if self.takes_masks else {}
        for parameter in self._after_targets[: len(further)]:
            if parameter.default is not parameter.empty and parameter.default is not None:  # such as a weight
                raise EngineError(
                    f"{self._part.path}: a further output of the net would become {self._part.function}'s "
                    f"{parameter.name}; add a parameter for it after the targets"
                )
        losses = self._function(logits, targets, *further, **keywords)
        if not isinstance(losses, NDArray) or losses.shape not in ((len(logits),), (len(logits), 1)):
            found = f"shape {losses.shape}" if isinstance(losses, NDArray) else f"a {type(losses).__name__}"
            raise self._part.wrong_result(found, "an NDArray with a loss for each image")
        return losses.reshape(-1)
