"""What makes `train_cifar.py`, or a copy of it, a command: its flags, quick imports, and errors in one line."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from resattn.base.fast_imports import fast_imports
from resattn.config.parsing import parse_flags
from resattn.config.train_config import Config
from resattn.launch import environment
from resattn.launch.failure import report


@contextmanager
def importing_mxnet(module_name: str) -> Iterator[None]:
    """Goes around the imports at the top of a training script."""
    if module_name != "__main__":
        environment.prepare()
        yield
        return
    with _exiting_on_error():
        if {"-h", "--help"} & set(sys.argv):  # at once, and also on a host without a GPU driver
            parse_flags(Config)
        environment.prepare()
        with fast_imports():
            yield


def run_script(main: Callable[[Config], object]) -> None:
    with _exiting_on_error():
        main(parse_flags(Config))


@contextmanager
def _exiting_on_error() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        sys.exit(report(error))
