"""PyTorch cannot be imported beside GluonCV, so the slow tests run it in the benchmarks' venv."""

import sys

from support import ROOT


def torch_python():
    sys.path.append(str(ROOT))
    from benchmarks import pytorch

    return pytorch.torch_python()
