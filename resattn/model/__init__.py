"""A stored model: its checkpoint, description, metrics file, detector of unknown images and exported folders.

Imports `objectives`, `data` and `net`, and nothing that trains or predicts.
"""
