"""The best rate of a large float32 matrix product, in GFLOP a second."""

import time

import mxnet as mx

if __name__ == "__main__":
    gpu = bool(mx.context.num_gpus())
    side, rates = 8192 if gpu else 1536, []
    matrix = mx.nd.ones((side, side), mx.gpu() if gpu else mx.cpu())
    # On a CPU the first is OpenBLAS's, and the second oneDNN's.
    for product in (mx.nd.dot, lambda a, b: mx.nd.FullyConnected(a, b, no_bias=True, num_hidden=side)) * 5:
        start = time.perf_counter()
        product(matrix, matrix).wait_to_read()
        rates.append(2e-9 * side**3 / (time.perf_counter() - start))
    print(max(rates))
