"""From any source to one table of images, labels, splits and groups. Start with read.py.

Imports `targets`, `records`, `splits`, `images` and `words`, and knows nothing of packing.
"""
