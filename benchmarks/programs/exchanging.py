"""Exchange Attention-56's gradients, by the stock trainer or ours: seconds and bytes sent a step, and idle CPU."""

import json
import sys
import time

import mxnet as mx
import psutil

from resattn.library import Settings, open_cluster, parse_flags
from resattn.net.architecture import Architecture
from resattn.net.graph.blocks import named_parameters
from resattn.optim.updater import Updater

if __name__ == "__main__":
    kind, steps = sys.argv[1], int(sys.argv[2])
    settings = parse_flags(Settings, ["--compression", "none" if kind == "stock" else kind])
    with open_cluster(settings) as cluster:
        net = Architecture("attention", 10).build((32, 32), cluster.device)
        if kind == "stock":
            from byteps.mxnet import DistributedTrainer

            exchange = DistributedTrainer(net.collect_params(), "nag", {}).allreduce_grads
        else:
            exchange = Updater(net, settings, cluster).exchange
        for parameter in named_parameters(net).values():
            if parameter.grad_req != "null":
                parameter.grad()[:] = mx.nd.random.normal(shape=parameter.shape, ctx=cluster.device)
        for count in 1, steps:
            cluster.gather(b"")
            start, sent = time.perf_counter(), psutil.net_io_counters().bytes_sent
            for _ in range(count):
                exchange()
                mx.nd.waitall()
        answer = {
            "seconds": (time.perf_counter() - start) / steps,
            "bytes": (psutil.net_io_counters().bytes_sent - sent) / steps,
        }
        busy = time.process_time()
        time.sleep(1)
        if cluster.rank == 0:
            print(json.dumps({**answer, "idle": time.process_time() - busy}))
