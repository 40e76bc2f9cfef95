"""`--optimizer mine.py` and `--schedule mine.py`."""

from pathlib import Path

import mxnet as mx
import pytest
from support import log_of, records

from resattn.base.errors import EngineError
from resattn.config.train_config import Config
from resattn.library import Cluster
from resattn.optim.updater import Updater

STATEFUL = """
import mxnet as mx, numpy as np
class optimizer(mx.optimizer.Optimizer):
    def __init__(self, rate=0.5):
        super().__init__(learning_rate=rate)
        self.m, self.steps, self.betas, self.norms = {{}}, 0, [0.9, 0.99], np.zeros(1)
    def create_state(self, i, w):
        {}
    def update(self, i, w, g, state):
        self.steps += 1
        {}
"""


def update_three_times(create_state, update):
    Path("f.py").write_text(STATEFUL.format(create_state, update))
    net = mx.gluon.nn.Dense(1, in_units=1, use_bias=False)
    net.initialize()
    updater = Updater(net, Config(optimizer="f.py"), Cluster(mx.cpu()))
    for _ in range(3):
        updater.apply(0.1)
    return updater.shared_state()


@pytest.mark.parametrize(
    ("create_state", "update", "attribute"),
    [
        ("pass", "self.m[i] = 0.9 * self.m.get(i, 0) + g", "m"),
        ("self.m[i] = w.copy()", "pass", "m"),
        ("pass", "self.m[i] = self.m.get(i, 0) + 1", "m"),
        ("pass", "self.norms += 1", "norms"),
        ("pass", "if self.steps == 3: self.slow = w.copy()", "slow"),
    ],
)
def test_an_optimizers_state_that_checkpoints_would_lack_is_refused(create_state, update, attribute):
    with pytest.raises(EngineError, match=f"f.py: optimizer keeps state in its attribute {attribute}, .*create_state"):
        update_three_times(create_state, update)


def test_an_optimizer_may_keep_constants_numbers_and_the_arrays_of_create_state():
    state = update_three_times("return self.m.setdefault(i, w * 0)", "self.m[i] += 2")
    assert (state["optimizer/steps"], state["moment1/weight"].item()) == (3, 6)


def test_the_schedule_sets_the_learning_rate(manual_example):
    manual_example("inverse_sqrt")
    assert [record["lr"] for record in records("r")] == pytest.approx([0.1 * 3 / 40, 0.1 * 6 / 40])
    first = log_of("r").splitlines()[0]
    assert "schedule_kwargs=warmup=40" in first and "momentum" not in first
