"""Which images belong together, and which a model has seen. Every split and fold that we draw comes from here.

The two questions need opposite kinds of caution. `related` groups generously, since a group too many costs little.
`copies` and `seen` leave images out of a score, so they must be precise. Imports `split` and `scan`, and no source.
"""
