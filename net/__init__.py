"""The networks. Start with attention_net.py. Imports only `base`, and `launch` for its compiler.

The paper's nets    attention_net.py, attention.py (the module and its mask), units.py, variant.py
Our smaller ones    mini.py, pointer.py
A second head       attention_head.py
Other families      zoo/
From --model        registry.py and entry.py (names and options), architecture.py, own.py (a user's file)
Weights             weights/, params.py (Gluon's format), names_2019.py
Running a net       compile.py, graph/, fused/ (faster CPU operators)
"""
