"""Starting processes: building BytePS, supervising a job, ssh and Slurm. Imports no MXNet."""
