"""`--loss mine.py:loss`: the user's function, and the outputs that it gets."""

import inspect

from mxnet.ndarray import NDArray

from resattn.base.errors import EngineError
from resattn.base.user_code.part import Part
from resattn.loop.task import Tensors


class OwnLoss:
    def __init__(self, part: Part) -> None:
        self._part, self._function = part, part.load()
        self._signature = inspect.signature(self._function)
        self._positional = [each for each in self._signature.parameters.values() if each.kind is not each.KEYWORD_ONLY]

    def takes_masks(self, outputs: int) -> bool:
        """Whether it has a parameter `masks` that the net's outputs, the targets and --loss-kwargs leave open."""
        filled = {*self._part.kwargs, *(each.name for each in self._positional[: outputs + 1])}
        masks = self._signature.parameters.get("masks")
        return masks is not None and masks.kind is not masks.VAR_KEYWORD and "masks" not in filled

    def __call__(self, outputs: Tensors, targets: NDArray) -> NDArray:
        logits, *further = outputs
        masks = further.pop() if further and isinstance(further[-1], tuple) else None
        for parameter in self._positional[2 : 2 + len(further)]:
            if parameter.default is not parameter.empty and parameter.default is not None:  # such as a weight
                raise EngineError(
                    f"{self._part.path}: a further output of the net would become {self._part.function}'s "
                    f"{parameter.name}; add a parameter for it after the targets"
                )
        with self._part.reporting_errors():
            call = self._signature.bind_partial(logits, targets, *further)
        if masks:
            call.arguments["masks"] = list(masks)
            call.apply_defaults()  # those before it, since it may be positional only
        losses = self._function(*call.args, **call.kwargs)
        if not isinstance(losses, NDArray) or losses.shape not in ((len(logits),), (len(logits), 1)):
            found = f"shape {losses.shape}" if isinstance(losses, NDArray) else f"a {type(losses).__name__}"
            raise self._part.wrong_result(found, "an NDArray with a loss for each image")
        return losses.reshape(-1)
