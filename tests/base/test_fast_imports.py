import sys

from support import execute

SCRIPT = """
import sys
from resattn.base.fast_imports import fast_imports

with fast_imports():
    import mxnet as mx, nvidia.dali
    from resattn.optim.lr_scheduler import LRScheduler
    assert LRScheduler("linear", 1, 0, niters=5)(1) == 0.75
assert not {"sklearn", "scipy", "setuptools", "gluoncv"} & set(sys.modules)
assert not mx.nd.relu.__doc__ and not nvidia.dali.fn.flip.__doc__

x = mx.nd.array([-1, 2])
assert mx.nd.relu(data=x).asnumpy().tolist() == [0, 2]
assert mx.sym.clip(mx.sym.var("x"), 0, 1).eval(x=x)[0].asnumpy().tolist() == [0, 1]
assert mx.nd.contrib.quadratic(x, a=1).asnumpy().tolist() == mx.np.square(x.as_np_ndarray()).tolist() == [1, 4]

import byteps.mxnet  # what was hidden now loads after BytePS's library
import pyarrow.compute, scipy.optimize
from sklearn.linear_model import LogisticRegression
assert pyarrow.compute.utf8_upper(["a"]).to_pylist() == ["A"]
assert abs(scipy.optimize.minimize_scalar(lambda t: (t - 3) ** 2).x - 3) < 1e-6
print(LogisticRegression().fit([[0], [9]], [0, 1]).predict([[8]]))
"""


def test_a_command_defers_what_mxnet_and_dali_prepare_and_all_of_it_still_works():
    assert "[1]" in execute(sys.executable, "-c", SCRIPT).splitlines()
