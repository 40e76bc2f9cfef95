"""Compile the operators for this processor, once, and load them into MXNet."""

import fcntl
import hashlib
import os
import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import mxnet as mx

from net.errors import NetError

_HERE = Path(__file__).parent
# -Bsymbolic keeps libmxnet's copies of C++ templates, made by an incompatible GCC, from replacing ours.
_FLAGS = "-std=c++17 -O3 -march=native -fno-math-errno -fno-trapping-math -fopenmp -fPIC -shared -Wl,-Bsymbolic -w"


@cache
def load_operators() -> None:
    mxnet = Path(mx.__file__).parent
    features = re.findall(r"^flags.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:1]
    digest = hashlib.sha256(repr([features, platform.libc_ver(), _FLAGS, mx.__version__]).encode())
    for source in sorted([*_HERE.glob("*.h"), *_HERE.glob("*.cc")]):
        digest.update(source.read_bytes())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "resattn"
    library = folder / f"fused-{digest.hexdigest()[:12]}.so"
    try:
        if not library.exists():
            _compile(library, mxnet)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = f"see {library.with_suffix('.log')}" if isinstance(error, subprocess.CalledProcessError) else error
        raise NetError(f"the fused CPU operators cannot be built ({cause}); install g++, or pass --fused 0") from error
    # mx.library.load would also spend half a second on Python wrappers, which nothing calls.
    mx.base.check_call(mx.base._LIB.MXLoadLib(os.fsencode(library), 0))


def _compile(library: Path, mxnet: Path) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".log").open("a") as log:
        fcntl.flock(log, fcntl.LOCK_EX)  # a job's workers arrive together
        if library.exists():
            return
        print("Compiling the fused operators for this CPU (once) ...", file=sys.stderr, flush=True)
        draft, compiler = library.with_suffix(".part"), os.environ.get("CXX", "g++")
        paths = [f"-I{mxnet}/include", f"-I{mxnet}/src", str(_HERE / "operators.cc"), "-o", str(draft)]
        subprocess.run([compiler, *_FLAGS.split(), *paths], stdout=log, stderr=log, check=True)
        draft.rename(library)


if __name__ == "__main__":
    load_operators()
