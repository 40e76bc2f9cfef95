"""From a source's table to records: the plan, corrections, the packer, and MXNet's form of `im2rec`.

Imports `sources`, `splits`, `targets`, `records` and the loose files of `data`. Start with pack.py.
"""
