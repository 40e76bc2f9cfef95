"""The kinds of target, and all that depends on the kind: outputs, losses, metrics and scores.

Imports `data.targets` and `plots`. MXNet is imported only once a loss is computed.
"""
