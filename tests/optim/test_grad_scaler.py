"""Loss scaling, master weights and overflows."""

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from updating import INPUTS, NAG, feed, flat, line, step, trained

from resattn.base.errors import EngineError
from resattn.config.settings import Settings
from resattn.distributed.cluster import Cluster
from resattn.optim.grad_scaler import LossScaler, all_finite
from resattn.optim.updater import Updater


def test_a_scaled_loss_trains_alike_and_the_scale_grows():
    net, updater = trained(LossScaler(scale=1024, growth_period=2), **NAG, clip_norm=0.5)
    assert np.array_equal(flat(net), flat(trained(**NAG, clip_norm=0.5)[0]))
    assert updater.shared_state()["loss_scale"].tolist() == [4096, 1]


class Scale(nn.HybridBlock):
    """Multiplies by a float16 weight, which a CPU can do."""

    def __init__(self):
        super().__init__()
        self.weight = self.params.get("weight", shape=(1,), dtype="float16", init="ones")

    def hybrid_forward(self, F, x, weight):
        return F.broadcast_mul(x.astype("float16"), weight).astype("float32")


def test_real_float16_overflows_are_skipped_and_tiny_steps_add_up_in_the_master():
    net, scaler = Scale(), LossScaler()
    net.initialize()
    updater = Updater(net, Settings(momentum=0, weight_decay=0), Cluster(mx.cpu()), scaler)
    for _ in range(12):
        feed(net, updater, [1.0])  # the gradient is 2, and float16 ends at 65,504
        step(updater, 1e-5)
    assert (int(updater.shared_state()["updates"]), scaler.scale) == (10, 2**14)
    assert updater.shared_state()["weights/weight"] == pytest.approx(1 - 10 * 2e-5, abs=1e-6)
    assert net.weight.data().dtype == np.float16


@pytest.mark.parametrize("optimizer", [None, lambda: mx.optimizer.Nadam()], ids=["adam", "nadam"])
def test_a_step_that_overflows_leaves_no_trace_but_the_scale_whenever_the_run_is_saved(optimizer):
    def run(inputs, resumed_after=None):
        def build():
            scaler, settings = LossScaler(scale=1024, growth_period=3), Settings(optimizer="adam", ema=0.9)
            return (net := line()), Updater(net, settings, Cluster(mx.cpu()), scaler, make_optimizer=optimizer)

        net, updater = build()
        for number, x in enumerate(inputs):
            feed(net, updater, x)
            step(updater, 0.1)
            if number == resumed_after:
                saved, (net, updater) = updater.shared_state(), build()
                updater.restore(saved, {})
        return updater.shared_state()

    overflowing = [*INPUTS[:2], 1e30 * INPUTS[0], 1e30 * INPUTS[0], *INPUTS[2:]]
    for resumed_after in None, *range(6):
        np.testing.assert_equal(run(overflowing, resumed_after), {**run(INPUTS), "loss_scale": [512, 0]})


def test_finiteness_is_checked_in_any_number_of_arrays():
    arrays = [mx.nd.ones(3) for _ in range(450)]
    assert all_finite(arrays).asscalar() == 1
    arrays[420][1] = np.inf
    assert all_finite(arrays).asscalar() == 0


def test_endless_overflow_is_an_error():
    with pytest.raises(EngineError, match="overflow at any loss scale"):
        LossScaler(scale=2.0**-14).record(overflowed=True)
