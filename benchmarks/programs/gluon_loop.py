"""Attention-56 in a plain hybridized Gluon loop, fed from memory: images a second or, with `cpu`, a CPU-second."""

import sys
import time

import mxnet as mx

from net.attention_net import get_attention_cifar

if __name__ == "__main__":
    steps, device = int(sys.argv[1]), mx.gpu() if mx.context.num_gpus() else mx.cpu()
    clock = time.process_time if "cpu" in sys.argv else time.perf_counter
    net = get_attention_cifar(10)
    net.initialize(mx.init.MSRAPrelu(), device)
    net.hybridize()
    trainer = mx.gluon.Trainer(net.collect_params(), "nag", {"learning_rate": 0.001, "momentum": 0.9, "wd": 1e-4})
    criterion = mx.gluon.loss.SoftmaxCrossEntropyLoss()
    images, labels = mx.nd.random.normal(shape=(32, 3, 32, 32), ctx=device), mx.nd.arange(32, ctx=device) % 10
    for count in 2, steps:
        start = clock()
        for _ in range(count):
            with mx.autograd.record():
                losses = criterion(net(images), labels)
            losses.backward()
            trainer.step(32)
            losses.wait_to_read()
        mx.nd.waitall()
    print(32 * steps / (clock() - start))
