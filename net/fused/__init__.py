"""Faster CPU operators for any net, and the graph rewrite that puts them in. `--fused 0` turns all of this off.

You need none of this to add a net or a layer: whatever has no fused operator runs in MXNet. The idea is that of
`torch.compile`. `fuse(net)` traces the net into a graph, replaces runs of nodes such as convolution, BatchNorm, add
and ReLU by one C++ operator each, and keeps the feature maps channels-last (NHWC) between them. The parameters stay
the net's own, so checkpoints are the same either way. They do not call oneDNN, which on AVX2 was slower for every
shape of Attention-56's convolutions.

To read it, follow one operator, the attention gate (1 + sigmoid(mask)) * trunk:

1. patterns.py: `Patterns._product` recognises its three nodes, and returns `Fusion("gate", ...)`.
2. rewrite.py: `_Rewriter` emits a `fused_gate` node, with transposes wherever the layout changes.
3. In kernels/, layers.cc registers that operator with MXNet, through calls.h. convolutions.cc does so for convolutions.
4. gates.h has its forward and backward kernels, in a few lines each. They work on runs of pixels that fit the cache,
   and write through output.h, which can gather BatchNorm's statistics from them. gradient_flow.py arranges that.
5. build.py compiles the C++ at first use. tests/net/fused/test_fused.py compares each operator with MXNet's own.

Every other header holds the kernels of one kind of layer, and starts with its formula. The loops over a run are in
runs.h, and the matrix product beneath the convolutions is in matmul.cc. docs/operators.md lists what is fused.
"""
