"""Python imports this at start-up, so TEST_SEED also reaches the processes that a test starts, unless with `-I`.

It changes what each seed draws in NumPy and MXNet, and the order in which folders are listed.
"""

import os
import random
import sys

from rehearsal_imports import AfterImport

SEED = int(os.environ["TEST_SEED"])
listdir, scandir = os.listdir, os.scandir


def reseed_numpy(module):
    default_rng = module.default_rng

    def reseeded(seed=None):
        return default_rng([SEED, seed] if isinstance(seed, int | list) else seed)

    module.default_rng = reseeded


def reseed_mxnet(module):
    original = module.seed
    module.seed = lambda seed, ctx="all": original((seed + 1000 * SEED) % 2**31, ctx)


def shuffled(entries):
    entries = list(entries)
    random.Random(SEED).shuffle(entries)
    return entries


class ShuffledScandir:
    def __init__(self, path="."):
        self._entries = iter(shuffled(scandir(path)))

    def __next__(self):
        return next(self._entries)

    def __iter__(self):
        return self

    def close(self, *_):
        pass

    __enter__, __exit__ = __iter__, close


os.listdir, os.scandir = lambda path=".": shuffled(listdir(path)), ShuffledScandir
sys.meta_path.insert(0, AfterImport({"numpy.random": reseed_numpy, "mxnet.random": reseed_mxnet}))
