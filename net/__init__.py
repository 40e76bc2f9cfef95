"""The networks. Start with attention_net.py.

The paper's nets    attention_net.py, attention.py (the module and its mask), units.py, variant.py
Our smaller ones    mini.py, pointer.py
A second head       attention_head.py
Other families      zoo/
From --model        registry.py and entry.py (names and options), architecture.py, own.py (a user's file)
Weights             weights.py, pretrained.py and hub.py (Hugging Face), pretrained_trunk.py, params.py, names_2019.py
A net as a graph    nodes.py, graph.py (as checkpoints store it), shapes.py, feature_maps.py, cost.py, onnx_form.py
Running a net       compile.py, workarounds.py (MXNet's bugs), fused/ (faster CPU operators)
Inside Gluon        blocks.py, internals.py
"""
