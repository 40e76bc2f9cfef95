"""From any source to one table of images, labels, splits and groups. Start with read.py.

Imports `targets`, `records` and `splits`, and knows nothing of packing.
"""
