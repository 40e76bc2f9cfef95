"""Any Gluon net as a graph: its nodes, shapes, cost, feature maps and masks, and how checkpoints store it.

Imports none of the nets, and only `units` beside it.
"""
