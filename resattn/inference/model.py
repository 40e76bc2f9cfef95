"""What `resattn.load` returns."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from resattn.base.errors import EngineError
from resattn.config.option import UNKNOWN_FRACTION, Factor, Option, PositiveInt
from resattn.data.transform import to_pictures
from resattn.distributed.cluster import Cluster
from resattn.inference.evaluation.eval_sources import Reading
from resattn.inference.evaluation.evaluate import evaluate
from resattn.inference.evaluation.result import Evaluation
from resattn.inference.explain.heat_maps import Explainer
from resattn.inference.export.options import ExportOptions
from resattn.inference.image_files import AnyImage, ImageFiles, as_many
from resattn.inference.ood_threshold import set_threshold
from resattn.inference.predictions import predict_files
from resattn.inference.trained_model import TrainedModel

Images = Iterable[AnyImage] | AnyImage
Name = str | PathLike[str]


class Model(TrainedModel):
    """A trained model. Its images may be paths, encoded bytes, PIL images or arrays, and are treated as in validation.

    An array is RGB or grey, with its channels last. A folder stands for its readable images, in sorted order.
    """

    @property
    def classes(self) -> list[str]:
        """The names of the classes, tags or quantities, in the order of the outputs."""
        return list(self.objective.names)

    @property
    def task(self) -> str:
        return self.objective.form.task

    def predict(self, images: Images) -> np.ndarray:
        """Images by outputs: probabilities, or values in the targets' own units."""
        logits = self.run(self.network, images)
        return np.concatenate([np.zeros((0, self.objective.outputs)), *map(self.objective.predict, logits)])

    def predict_files(
        self, paths: Iterable[Name] | Name, top_k: int = 3, uncertain_first: bool = False
    ) -> list[dict[str, Any]]:
        """For files and folders, what `resattn predict --format json` prints: `file`, `top` and `unknown`."""
        given = list(as_many(paths))
        if not all(isinstance(path, str | PathLike) for path in given):
            raise EngineError("predict_files takes the paths of files and folders; give other images to predict")
        top_k = Option("top_k", PositiveInt).read(top_k)
        files = ImageFiles(list(map(Path, given)), self.spec.storage)
        return predict_files(self, files, top_k, uncertain_first) if given else []

    def unknown(self, images: Images) -> np.ndarray:
        """A bool for each image: whether it is unlike those that the model was trained on."""
        return self.unknown_score(images) > 0

    def unknown_score(self, images: Images) -> np.ndarray:
        """A number for each image, which is higher the less familiar it is, and above 0 if it is unknown."""
        if not self.detector:
            raise EngineError(f"{self.path}: it has no threshold for unknown images; call set_threshold() once")
        batches = self.batches(images)
        scores = (self.detector.scores(*self.logits_and_features(batch)) for batch in batches)
        return np.concatenate([np.zeros(0, np.float32), *scores])

    def set_threshold(
        self,
        unknown_fraction: float = UNKNOWN_FRACTION,
        data: Name | None = None,
        split: str | None = None,
        **reading: Any,
    ) -> Path:
        """Make `unknown` flag this fraction of images like the model's own. Returns the file that it adds to the run.

        The other arguments choose the held-out images, as in `evaluate`.
        """
        fraction = Option("unknown_fraction", Factor).read(unknown_fraction)
        set_threshold(self, fraction, Path(data) if data else None, split, Reading(**reading))
        return self.detector_path

    def embed(self, images: Images) -> np.ndarray:
        """Images by features: what the net's last layer is given."""
        return np.concatenate(list(self.run(self.features, images)) or [np.zeros((0, 0))])

    def explain(self, images: Images, method: str = "auto", target: str | int | None = None) -> np.ndarray:
        """Images by height by width of the net's input: heat maps from 0 to 1, which lie over `crop(images)`.

        "gradcam" shows what raises `target`, an output's name or number, by default each image's first prediction.
        "attention" shows where an attention head looks for it, and "auto" takes that if the model has such a head.
        "masks" shows what an attention net lets through.
        """
        explainer = Explainer(self, method, target)
        heat = (explainer(batch).heat for batch in self.batches(images))
        return np.concatenate([np.zeros((0, *self.spec.transform.size), np.float32), *heat])

    def crop(self, images: Images) -> np.ndarray:
        """Images by height by width by RGB, uint8: each as the net sees it, after resizing and cropping."""
        transform, batches = self.spec.transform, self.batches(images)
        pictures = (to_pictures(batch.asnumpy(), transform) for batch in batches)
        return np.concatenate([np.zeros((0, *transform.size, 3), np.uint8), *pictures])

    def evaluate(
        self, data: str | PathLike[str] | None = None, split: str | None = None, tta: bool = False, **reading: Any
    ) -> Evaluation:
        """On records or any source, by default on what the run validated on. The result's `values` has the metrics.

        The keywords say how to read a source, as those of `pack` do: `label_column`, `root` and so on.
        """
        return evaluate(self, Cluster(self.device), Path(data) if data else None, split, tta, Reading(**reading))

    def export(
        self,
        path: str | PathLike[str],
        format: str | None = None,
        preprocess: bool = False,
        *,
        int8: bool = False,
        int8_method: str | None = None,
        max_drop: float | None = None,
        data: str | PathLike[str] | None = None,
    ) -> list[Path]:
        """Write "onnx", "safetensors" or "mxnet", or a folder for "timm" or "torch", and return the files.

        With `preprocess`, the ONNX graph resizes and crops, and STEM_predict.py is written beside it.
        With `int8`, it is quantised, and its size, latency and score before and after are printed.
        """
        from resattn.inference.export.formats import export  # ONNX is slow to import

        options = ExportOptions(preprocess, int8, int8_method, max_drop, Path(data) if data else None)
        exported = export(self, Path(path), format, options)
        if exported.report:
            print(exported.report)
        return exported.files

    def __repr__(self) -> str:
        about = f"{self.spec.architecture.name}, {len(self.classes)} {self.objective.form.noun}"
        return f"<resattn.Model {about}, from {self.path}>"
