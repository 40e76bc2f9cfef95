"""Starting and ending processes: the environment, building BytePS, supervising a job, ssh and Slurm.

Imports only `base`, and no MXNet.
"""
