"""Compile the operators for this processor, once, and load them into MXNet."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import IO

import mxnet as mx

from resattn.base.errors import NetError
from resattn.launch.compiler import compiler, compiler_version, libstdcxx_flags, native_macros, too_old
from resattn.net.fused.processor import processor_features
from resattn.net.graph.internals import load_library

_KERNELS = Path(__file__).with_name("kernels")
_FLAGS = "-std=c++17 -O3 -march=native -mprefer-vector-width=512 -fno-math-errno -fno-trapping-math -fopenmp -fPIC -w"
# -Bsymbolic keeps libmxnet's copies of C++ templates, made by an incompatible GCC, from replacing ours.
_LINKING = "-shared -Wl,-Bsymbolic"
_ELSEWHERE = "set XDG_CACHE_HOME to another folder, or pass --fused 0"


@cache
def load_operators() -> None:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "resattn"
    try:
        if not _is_whole(library := _library_in(folder)):
            _compile(library)
    except OSError as error:
        raise NetError(f"{folder}: the fused operators cannot be kept here ({error.strerror}); {_ELSEWHERE}") from error
    try:
        load_library(library)
    except mx.MXNetError as error:
        cause = str(error).strip().splitlines()[-1].rpartition(": ")[2]
        if "failed to map" in cause or "not permitted" in cause:
            raise NetError(f"{library}: it cannot be loaded ({cause}), as on a noexec mount; {_ELSEWHERE}") from error
        remedy = f"set CXX to another compiler than {compiler()}, or pass --fused 0"
        raise NetError(f"{library}: it cannot be loaded ({cause}); {remedy}") from error


def _library_in(folder: Path) -> Path:
    """Each compiler has its own. A machine without one, such as a cluster's node, takes the latest that fits it."""
    sources = [source.read_bytes() for source in sorted([*_KERNELS.glob("*.h"), *_KERNELS.glob("*.cc")])]
    stem = f"fused-{_digest(processor_features(), platform.libc_ver(), _FLAGS, mx.__version__, sources)}"
    if not shutil.which(compiler()) and (built := list(folder.glob(f"{stem}-*.so"))):
        return max(built, key=os.path.getmtime)
    return folder / f"{stem}-{_digest(compiler_version(), sorted(native_macros().items()))}.so"


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _is_whole(library: Path) -> bool:
    """Its own hash ends the file. A library that was cut short would kill the process that loads it."""
    content = library.read_bytes() if library.exists() else b""
    return content[-32:] == hashlib.sha256(content[:-32]).digest()


def _compile(library: Path) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".log").open("a") as log:
        fcntl.flock(log, fcntl.LOCK_EX)  # a job's workers arrive together
        if _is_whole(library):
            return
        if reason := too_old():
            raise NetError(f"{reason}, or pass --fused 0")
        print("Compiling the fused operators for this CPU (once) ...", file=sys.stderr, flush=True)
        try:
            library.unlink(missing_ok=True)
            _run_compiler(library, log)
        except FileNotFoundError as error:
            raise NetError(f"the fused operators need {compiler()}; install it, or pass --fused 0") from error
        except subprocess.CalledProcessError as error:
            raise NetError(
                f"{log.name}: {compiler()} failed on the fused operators; see this log, or pass --fused 0"
            ) from error
        with library.open("ab") as file:
            file.write(hashlib.sha256(library.read_bytes()).digest())


def _run_compiler(library: Path, log: IO[str]) -> None:
    mxnet = Path(mx.__file__).parent
    # Beside the library, and also for the compiler's own temporary files, since TMPDIR may be full.
    with tempfile.TemporaryDirectory(dir=library.parent) as folder, ThreadPoolExecutor() as pool:

        def run(*arguments: object, output: Path) -> Path:
            command = [compiler(), *_FLAGS.split(), *map(str, arguments), "-o", str(output)]
            subprocess.run(command, stdout=log, stderr=log, env=os.environ | {"TMPDIR": folder}, check=True)
            return output

        def compile_one(source: Path) -> Path:
            return run(f"-I{mxnet}/include", f"-I{mxnet}/src", "-c", source, output=Path(folder, f"{source.stem}.o"))

        objects = pool.map(compile_one, sorted(_KERNELS.glob("*.cc")))
        run(*_LINKING.split(), *objects, *libstdcxx_flags(), output=library)


if __name__ == "__main__":
    load_operators()
