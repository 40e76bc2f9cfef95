"""What predicting and exporting ask of a kind of target."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np

from resattn.data.targets.form import TargetForm

Tensor = Any  # an NDArray or, in an exported graph, a Symbol


@dataclass(frozen=True)
class Predictor(ABC):
    """Turns logits into predictions. Checkpoints store its fields, and those of its subclasses."""

    name: ClassVar[str]  # as checkpoints store it
    form: ClassVar[TargetForm]
    item: ClassVar[str]  # what `predict` calls one of the names
    quantity: ClassVar[str]  # and its number
    is_ranked: ClassVar[bool] = True  # whether the order in which `show` lists them means something
    output_name: ClassVar[str]  # in an exported graph
    has_uncertainty: ClassVar[bool] = False  # whether it implements `uncertainty`

    names: list[str]  # of the classes, tags or quantities
    loss: str
    temperature: float = 1.0  # divides the logits in `predict`, and not in the loss

    def to_plain(self) -> dict[str, Any]:
        return {"kind": self.name, **{key: value for key, value in asdict(self).items() if key != "names"}}

    @property
    def outputs(self) -> int:
        return len(self.names)

    @property
    def unit(self) -> np.ndarray | float:
        """A change of this size in a prediction is a large one."""
        return 1.0

    @property
    def offset(self) -> np.ndarray | float:
        """What `predict` adds to the logits, once they are in that unit."""
        return 0

    @property
    def gives_probabilities(self) -> bool:
        return self.quantity == "probability"

    @abstractmethod
    def predict(self, logits: np.ndarray) -> np.ndarray:
        """Probabilities, or values in the labels' own units: float64, [images, outputs]."""

    @abstractmethod
    def activation(self, logits: Tensor, constant: Callable[[str, np.ndarray], Tensor]) -> Tensor:
        """`predict` for an exported graph, ending in a node called `output_name`. `constant` adds an array to it."""

    @abstractmethod
    def show(self, prediction: np.ndarray, top: int) -> list[tuple[str, float]]:
        """One image's prediction as names and numbers, the most important first."""

    def uncertainty(self, predictions: np.ndarray) -> np.ndarray:
        """For each image, a number that is higher the nearer its prediction is to another answer."""
        raise NotImplementedError

    def margins(self, logits: np.ndarray) -> np.ndarray:
        """For each image, its answer's lead over the next one. 0 where the outputs do not compete."""
        return np.zeros(len(logits), np.float32)

    def for_each_name(self, predictions: np.ndarray) -> np.ndarray:
        """The same with a column for each of the names, as a student needs them."""
        return predictions

    def caption(self, prediction: np.ndarray) -> str:
        name, probability = self.show(prediction, 1)[0]
        return f"{name} ({probability:.0%})"
