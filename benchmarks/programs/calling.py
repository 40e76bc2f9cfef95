"""python -m benchmarks.programs.calling SETUP CALL: the CPU-seconds of a Python statement, once resattn is imported."""

import io
import json
import sys
import time
from contextlib import redirect_stdout

import resattn


def main(setup: str, call: str) -> None:
    names = {"resattn": resattn}
    with redirect_stdout(io.StringIO()):
        exec(setup, names)
        began = time.process_time()
        exec(call, names)
    print(json.dumps(time.process_time() - began))


if __name__ == "__main__":
    main(*sys.argv[1:])
