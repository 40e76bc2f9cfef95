"""Train a Residual Attention Network: `bpslaunch python train_cifar.py --mix-up 1`. See --help."""

import sys

from tools.__main__ import run

if __name__ == "__main__":
    sys.exit(run("train", sys.argv[1:]))
