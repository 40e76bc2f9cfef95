"""Images in, batches out. The files here are what a run reads: a data set, its splits, and the DALI pipeline.

Imports `base`, and `net.graph` to fill MXNet's arrays. Nothing outside this folder imports DALI.
"""
