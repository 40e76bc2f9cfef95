"""A model's description: enough to build it again, to feed it as in validation, and to read its outputs."""

from dataclasses import asdict, dataclass
from typing import Any

from resattn.base.checkpoint_files import GRAPH
from resattn.base.errors import EngineError
from resattn.data.images import Storage
from resattn.data.transform import EvalTransform
from resattn.model.checkpoint import Checkpoint
from resattn.net.architecture import Architecture
from resattn.objectives.objective import Objective
from resattn.objectives.registry import objective_for, stored_objective


@dataclass(frozen=True)
class ModelSpec:
    objective: Objective
    architecture: Architecture
    transform: EvalTransform
    storage: Storage

    def to_plain(self) -> dict[str, Any]:
        return {
            "classes": self.objective.names,
            "objective": self.objective.to_plain(),
            "architecture": self.architecture.to_plain(),
            "view": asdict(self.transform),
            "storage": asdict(self.storage),
        }

    @staticmethod
    def from_plain(plain: dict[str, Any], graph: bytes | None) -> "ModelSpec":
        """Of any format. Today's limits on the options do not apply."""
        transform, storage = (
            {name: tuple(value) if isinstance(value, list) else value for name, value in plain[part].items()}
            for part in ("view", "storage")
        )
        return ModelSpec(
            stored_objective(plain["classes"], plain.get("objective") or _format_1_objective(plain["options"])),
            Architecture.from_plain(plain["architecture"], graph),
            EvalTransform(**transform),  # type: ignore[arg-type]
            Storage(**storage),  # type: ignore[arg-type]
        )

    @staticmethod
    def of(checkpoint: Checkpoint) -> "ModelSpec":
        if "architecture" not in checkpoint.info:
            raise EngineError(f"{checkpoint.path}: this net is a program's own; load its net.params in that program")
        return ModelSpec.from_plain(checkpoint.info, checkpoint.files.get(GRAPH))


def _format_1_objective(options: dict[str, Any]) -> dict[str, Any]:
    kind = objective_for("classification", options["loss"])
    return {"kind": kind.name, **{name: options[name] for name in ("loss", "focal_alpha", "focal_gamma")}}
