"""Heat maps: where in an image a model found its answer."""

from numbers import Integral
from typing import NamedTuple

import numpy as np
from mxnet.ndarray import NDArray
from PIL import Image

from resattn.base.errors import EngineError
from resattn.base.spelling import suggestion
from resattn.inference.explain.attention_maps import mask_reader
from resattn.inference.explain.gradcam import GradCam
from resattn.inference.explain.head_attention import HeadAttention
from resattn.inference.trained_model import TrainedModel

_TITLES = {"attention": "attention", "gradcam": "Grad-CAM", "masks": "masks"}


class Explained(NamedTuple):
    heat: np.ndarray  # [images, height, width], from 0 to 1
    subjects: list[str]  # what each map is of


class Explainer:
    """It builds its own copy of the net, so that the model's never runs in train mode."""

    def __init__(self, model: TrainedModel, method: str = "auto", target: str | int | None = None) -> None:
        if method == "auto":
            method = "attention" if model.spec.architecture.has_attention_head else "gradcam"
        if method not in _TITLES:
            raise EngineError(f"there is no method {method!r}; choose auto, {', '.join(_TITLES)}")
        self.title = _TITLES[method]
        if method == "masks" and target is not None:
            raise EngineError("the masks are the same for every output; drop the target, or use gradcam")
        self._objective, self._size = model.objective, model.spec.transform.size
        # A grade's classes share one output.
        has_output_per_name = model.objective.outputs == len(model.objective.names)
        self._names = model.objective.names if has_output_per_name else [f"a higher {model.objective.quantity}"]
        self._target = None if target is None else self._number_of(target)
        self._masks = mask_reader(model) if method == "masks" else None
        self._maps: GradCam | HeadAttention | None = None
        if not self._masks:
            self._maps = HeadAttention(model) if method == "attention" else GradCam(model.build(), self._size)

    def __call__(self, images: NDArray) -> Explained:
        if self._masks:
            stages = [_stretched(self._enlarged(stage.mask)) for stage in self._masks(images)]
            return Explained(_stretched(np.sum(stages, axis=0)), ["the masks"] * len(images))
        assert self._maps
        chosen: list[int] = []

        def choose(logits: np.ndarray) -> list[int]:
            chosen.extend(map(self._output_for, self._objective.predict(logits)))
            return chosen

        heat = np.sum([self._enlarged(np.maximum(each, 0)) for each in self._maps(images, choose)], axis=0)
        return Explained(_scaled(heat), [self._names[number] for number in chosen])

    def _output_for(self, prediction: np.ndarray) -> int:
        if self._target is not None or len(self._names) == 1:
            return self._target or 0
        return self._names.index(self._objective.show(prediction, 1)[0][0])

    def _number_of(self, target: str | int) -> int:
        count = len(self._names)
        if target in self._names:
            return self._names.index(str(target))
        if isinstance(target, Integral) and 0 <= target < count:
            return int(target)
        if self._names is not self._objective.names:
            raise EngineError(f"this model has one output for all its {self._objective.form.noun}; drop the target")
        hint = suggestion(target, self._names) if isinstance(target, str) else f"; it has 0 to {count - 1}"
        raise EngineError(f"the model has no {self._objective.item} {target!r}{hint}")

    def _enlarged(self, maps: np.ndarray) -> np.ndarray:
        size, bilinear = self._size[::-1], Image.Resampling.BILINEAR
        return np.stack([np.asarray(Image.fromarray(each).resize(size, bilinear)) for each in maps.astype(np.float32)])


def _scaled(maps: np.ndarray) -> np.ndarray:
    """Each to a peak of 1, unless it is empty."""
    peaks = maps.max(axis=(1, 2), keepdims=True)
    return np.divide(maps, peaks, out=np.zeros_like(maps), where=peaks > 0)


def _stretched(maps: np.ndarray) -> np.ndarray:
    return _scaled(maps - maps.min(axis=(1, 2), keepdims=True))
