"""Run a verb, and say which GPUs this process opened."""

import sys

from rehearsal_calls import opened_gpus

from resattn.tools.__main__ import run

status = run(sys.argv[1], sys.argv[2:])
sys.stdout.write(f"opened the GPUs {opened_gpus()}\n")  # in one piece, or the ranks' lines may run together
sys.exit(status)
