"""Dynamic loss scaling, which keeps small float16 gradients from becoming zero."""

from dataclasses import dataclass

from engine.errors import EngineError


@dataclass
class LossScaler:
    scale: float = 2.0**16
    clean_steps: int = 0
    growth_period: int = 2000

    def record(self, overflowed: bool) -> None:
        self.clean_steps = 0 if overflowed else self.clean_steps + 1
        if overflowed:
            self.scale /= 2
            if self.scale < 2.0**-14:
                raise EngineError("the gradients overflow at any loss scale; lower --lr, or drop --float16")
        elif self.clean_steps == self.growth_period:
            self.scale, self.clean_steps = self.scale * 2, 0
