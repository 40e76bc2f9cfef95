"""The C++ compiler that builds BytePS and the fused operators."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from resattn.launch import stack

OLDEST_GCC = 8


def compiler() -> str:
    return os.environ.get("CXX") or "g++"


def compiler_version() -> str:
    """Empty if it is not installed."""
    return _output_of(compiler(), "--version")


def native_macros() -> dict[str, str]:
    """What it predefines for this processor, such as __AVX2__. Empty if it is not installed."""
    listing = _output_of(compiler(), "-march=native", "-dM", "-E", "-x", "c++", os.devnull)
    return dict(re.findall(r"^#define (\w+) (.*)", listing, re.MULTILINE))


def is_gcc_before(release: int) -> bool:
    macros = native_macros()
    return int(macros.get("__GNUC__", release)) < release and "__clang__" not in macros  # Clang calls itself GCC 4


def too_old() -> str | None:
    """What to tell the user, if the compiler is."""
    if not is_gcc_before(OLDEST_GCC):
        return None
    return f"{compiler()} is older than GCC {OLDEST_GCC}; set CXX to a later one, such as conda-forge's gxx"


def libstdcxx_flags() -> list[str]:
    """For linking a library that is loaded after MXNet. They come before any other library.

    A process has one libstdc++.so.6, and MXNet has loaded it. A compiler that brings its own, as conda's does, may
    call functions which that one lacks. So the library gets a private copy.
    """
    own, archive = (_output_of(compiler(), f"-print-file-name=libstdc++.{end}").strip() for end in ("so.6", "a"))
    loaded = re.search(r"libstdc\+\+\.so\.6 => (/.*) \(", _output_of("ldd", str(stack.mxnet_files()[0])))
    if not os.path.isabs(archive) or (loaded and Path(loaded[1]).resolve() == Path(own).resolve()):
        return []
    return ["-l:libstdc++.a", "-static-libstdc++", "-Wl,--exclude-libs,libstdc++.a"]


@cache
def _output_of(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False).stdout
