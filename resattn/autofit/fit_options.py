"""The training options of `fit`'s runs: the user's, and those that it has chosen."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from resattn.autofit.fit_request import serves_fine_tuning
from resattn.config.parsing import configure
from resattn.config.train_config import Config


@dataclass(frozen=True)
class FitOptions:
    given: Mapping[str, Any]  # these win
    chosen: Mapping[str, Any]

    def choosing(self, **chosen: Any) -> "FitOptions":
        return FitOptions(self.given, {**self.chosen, **chosen})

    def insisting(self, **given: Any) -> "FitOptions":
        """For a choice that must also win over what --init-from brings."""
        return FitOptions({**self.given, **given}, self.chosen)

    def config(self, **chosen: Any) -> Config:
        return configure(Config, None, self.given, {**self.chosen, **chosen})

    def frozen_config(self, images: int, **chosen: Any) -> Config:
        """Without the user's options for fine-tuning, which have been tried and did not pay."""
        given = {name: value for name, value in self.given.items() if not serves_fine_tuning(name, value)}
        given = {name: value for name, value in given.items() if name not in ("epochs", "steps", "probe")}
        no_steps = {"epochs": 0, "freeze_backbone": True, "batch_size": min(32, images)}
        return configure(Config, None, given, {**self.chosen, **chosen, **no_steps})
