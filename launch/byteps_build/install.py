"""Fetch, patch, compile and install BytePS. Finished steps are cached, so a second run carries on."""

import hashlib
import importlib
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from importlib import metadata
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from resattn.base.errors import LaunchError
from resattn.launch import stack
from resattn.launch.byteps_build.fixes import apply_fixes
from resattn.launch.compiler import compiler, compiler_version, libstdcxx_flags, too_old

RELEASE = "0.2.5.post15"
SHA256 = "9d6a3c5be4c4b5a172739744bb32725c433f9a9f63794e1885e7376ff4eea99f"
HERE = Path(__file__).parent
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]


def install_byteps(gpu: bool) -> None:
    """Install BytePS for a CPU or for GPUs, and the MXNet that goes with it."""
    require_build_tools()
    own = stack.has_own_gpu_stack()
    if own and not gpu:
        raise LaunchError(f"{stack.mxnet_folder()}: resattn did not install this MXNet; use a new venv for the CPU")
    version = f"{RELEASE}+resattn.{'gpu' if gpu else 'cpu'}.{recipe_digest()}"
    folder = user_cache_path("resattn") / f"byteps-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if gpu != stack.has_gpu_stack():
            # Both builds install as `mxnet`, so the other one must go first.
            _run("Removing the other MXNet", [*PIP, "uninstall", "-y", *stack.WHEELS], folder)
        if not (own or any(map(_installed_version, stack.WHEELS))):
            _run("Installing MXNet", [*PIP, "install", *(stack.GPU_STACK if gpu else stack.CPU_STACK)], folder)
        stack.has_gpu_stack.cache_clear()
        importlib.invalidate_caches()
        stack.link_cuda_libraries()
        if _installed_version("byteps") != version:
            source = _patched_source(folder, gpu)
            _compile(source, gpu)
            wheel = _pack_wheel(source, version)
            _run("Installing BytePS", [*PIP, "install", "--no-deps", "--force-reinstall", str(wheel)], folder)
    print(f"BytePS {version} is installed.")


def require_build_tools() -> None:
    missing = [tool for tool in ("make", compiler()) if not shutil.which(tool)]
    if missing:
        raise LaunchError(
            f"building BytePS needs {' and '.join(missing)}: "
            "`apt install build-essential`, or without root `conda install -c conda-forge make gxx`"
        )
    if reason := too_old():
        raise LaunchError(reason)


def recipe_digest() -> str:
    """Changes whenever the build would: with our files, the compiler, the C library, Python or another's MXNet."""
    tools = compiler_version(), platform.libc_ver(), sysconfig.get_config_var("EXT_SUFFIX")
    digest = hashlib.sha256(repr(tools).encode())
    for path in [HERE / "Makefile", HERE / "fixes.py", *sorted(HERE.glob("*/*.h"))]:
        digest.update(path.read_bytes())
    if stack.has_own_gpu_stack():
        digest.update(str(stack.mxnet_files()[0].stat().st_size).encode())
    return f"r{digest.hexdigest()[:10]}"


def _installed_version(name: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=name)), None)


def _patched_source(folder: Path, gpu: bool) -> Path:
    source = folder / "source"
    if source.exists():
        return source
    # pip checks the hash before it runs anything from the archive.
    (folder / "release.txt").write_text(f"byteps=={RELEASE} --hash=sha256:{SHA256}\n")
    download = ["download", "--no-deps", "--no-build-isolation", "--require-hashes", "-r", "release.txt"]
    _run("Fetching the BytePS source", [*PIP, *download], folder)
    unpacked = folder / f"byteps-{RELEASE}"
    shutil.rmtree(unpacked, ignore_errors=True)
    for archive in folder / f"byteps-{RELEASE}.tar.gz", unpacked / "zeromq-4.1.4.tar.gz":
        with tarfile.open(archive) as tar:
            tar.extractall(archive.parent)
    apply_fixes(unpacked, gpu)
    return unpacked.rename(source)


def _compile(source: Path, gpu: bool) -> None:
    # make cannot handle spaces in paths, so it sees ours through links.
    library, headers = stack.mxnet_files()
    wheels = stack.mxnet_folder().parent / "nvidia"
    folders = {"OURS": HERE.resolve(), "LIBMXNET": library.parent, "HEADERS": headers, "WHEELS": wheels}
    settings = [f"SUFFIX={sysconfig.get_config_var('EXT_SUFFIX')}", f"GPU={int(gpu)}"]
    settings += [f"CXX={compiler()}", f"LIBSTDCXX={' '.join(libstdcxx_flags())}"]
    for name, target in folders.items():
        (source / name).unlink(missing_ok=True)
        (source / name).symlink_to(target)
        settings.append(f"{name}={name}")
    jobs = min(len(os.sched_getaffinity(0)), 16)
    _run("Compiling BytePS (a few minutes, once)", ["make", f"-j{jobs}", "-f", "OURS/Makefile", *settings], source)


def _pack_wheel(source: Path, version: str) -> Path:
    """A wheel of the server and the MXNet plugin, without BytePS's own `bpslaunch`."""
    tree = source / "wheel"
    shutil.rmtree(tree, ignore_errors=True)
    unwanted = shutil.ignore_patterns("*.cc", "*.h", "*keras", "misc", "tensorflow", "torch")
    shutil.copytree(source / "byteps", tree / "byteps", ignore=unwanted)
    info = tree / f"byteps-{version}.dist-info"
    info.mkdir()
    shutil.copy(source / "LICENSE", info)
    tag = "py3-none-linux_x86_64"
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: byteps\nVersion: {version}\n")
    (info / "WHEEL").write_text(f"Wheel-Version: 1.0\nGenerator: resattn\nRoot-Is-Purelib: false\nTag: {tag}\n")
    _run("Packing BytePS", [sys.executable, "-m", "wheel", "pack", "wheel"], source)
    return source / f"byteps-{version}-{tag}.whl"


def _run(what: str, command: list[str], folder: Path) -> None:
    print(f"{what} ...", flush=True)
    log = folder / "build.log"
    with log.open("w") as output:
        failed = subprocess.run(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT, check=False).returncode
    if failed:
        print(*log.read_text(errors="replace").splitlines()[-20:], sep="\n", file=sys.stderr)
        raise LaunchError(f"{log}: this step failed: {what}. Fix the cause above and run the command again")
