"""Argument parsing for the verbs that take no Config."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from resattn.base.errors import EngineError
from resattn.config.option import Option, PositiveInt, SwitchOrAuto
from resattn.config.settings import Settings


class Parser(argparse.ArgumentParser):
    """Raises its errors, so that they are printed in one line like any other."""

    def __init__(self, description: str | None = None, **options: Any) -> None:
        super().__init__(description=description, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise EngineError(f"{message}; see `{self.prog} --help`")

    def add_number(self, flag: str, *aliases: str, kind: Any = PositiveInt, **options: Any) -> None:
        metavar = "X" if Option(flag, kind).kind is float else "N"
        self.add_argument(flag, *aliases, type=number(flag, kind), metavar=metavar, **options)

    def add_model_arguments(self) -> None:
        self.add_argument(
            "run",
            metavar="RUN",
            help="a run's folder (its best checkpoint is used), a checkpoint, or the name of a pretrained net",
        )
        self.add_argument(
            "--device", type=lambda text: Settings(device=text).device, default="auto", help="auto, cpu or gpu:N"
        )

    def add_precision_argument(self) -> None:
        text = "on a CPU, multiply in bfloat16; auto does so where it is faster [0]"
        read = Option("bfloat16", SwitchOrAuto).read
        self.add_argument("--bfloat16", type=read, nargs="?", const=True, metavar="0|1|auto", help=text)


def number(flag: str, kind: Any = PositiveInt) -> Callable[[str], Any]:
    return Option(flag.lstrip("-"), kind).read
