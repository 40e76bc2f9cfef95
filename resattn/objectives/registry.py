"""Every objective by name. A new kind of target is one file here, and one entry."""

from typing import Any

from resattn.base.errors import EngineError
from resattn.objectives.classification import Classification
from resattn.objectives.multilabel import Multilabel
from resattn.objectives.objective import Objective
from resattn.objectives.ordinal import Ordinal
from resattn.objectives.regression import Regression

# Of those that share a form, `--loss` picks one, and the first is the default.
OBJECTIVES: list[type[Objective]] = [Classification, Ordinal, Multilabel, Regression]

LOSSES = tuple(dict.fromkeys(name for kind in OBJECTIVES for name in kind.losses))
METRICS = tuple(dict.fromkeys(name for kind in OBJECTIVES for name in kind.metric_names))
LOSS_OPTIONS = tuple(dict.fromkeys(name for kind in OBJECTIVES for name in kind.options))


def objective_for(task: str, loss: str) -> type[Objective]:
    kinds = [kind for kind in OBJECTIVES if kind.form.task == task]
    for kind in kinds:
        if loss in ("auto", *kind.losses):
            return kind
    offered = ", ".join(name for kind in kinds for name in kind.losses)
    raise EngineError(f"--loss {loss} does not suit {task} data, which takes {offered}")


def stored_objective(names: list[str], stored: dict[str, Any]) -> Objective:
    """The reverse of `Objective.to_plain`."""
    for kind in OBJECTIVES:
        if kind.name == stored["kind"]:
            return kind(names, **{key: value for key, value in stored.items() if key != "kind"})
    raise EngineError(f"this resattn knows no objective called {stored['kind']!r}; upgrade it")
