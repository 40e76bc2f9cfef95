"""Compiling and loading the fused operators."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT, execute

from resattn.base.errors import LaunchError, NetError
from resattn.launch.byteps_build import install
from resattn.net.fused import build, processor
from resattn.net.fused.build import load_operators


@pytest.mark.parametrize(
    ("compiler", "message"),
    [
        ("nothing++", r"need nothing\+\+; install it"),
        ("false", r"\.log: false failed"),
        ("./no-library", r"\.so: it cannot be loaded \(.*\); set CXX to another compiler"),
    ],
)
def test_what_keeps_the_operators_from_loading_is_one_line(monkeypatch, compiler, message):
    Path("no-library").write_text('#!/bin/bash\necho text > "${@: -1}"')
    Path("no-library").chmod(0o755)
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(NetError, match=message):
        load_operators.__wrapped__()
    for library in Path("cache/resattn").glob("*.so"):  # emptied, it is built again
        library.write_bytes(b"")
        Path("no-library").write_text("#!/bin/sh\nfalse")
        with pytest.raises(NetError, match="no-library failed"):
            load_operators.__wrapped__()


def test_a_cache_that_cannot_be_written_is_named(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", "file")
    with pytest.raises(NetError, match="file/resattn: the fused operators cannot be kept here"):
        load_operators.__wrapped__()


def fake_compiler(name, version):
    """It answers questions, and writes its own name where it is asked to compile."""
    Path(name).write_text(
        f'#!/bin/bash\ncase "$*" in *-dM*) echo "#define __GNUC__ {version}";; *" -o "*) echo {name} > "${{@: -1}}";; esac'
    )
    Path(name).chmod(0o755)
    return os.path.abspath(name)


def test_each_compiler_has_its_own_library_and_a_node_without_one_takes_what_was_built(monkeypatch):
    loaded = []
    monkeypatch.setattr(build, "load_library", lambda path: loaded.append(path.read_bytes().split()[0]))
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    for compiler in fake_compiler("system", 12), fake_compiler("conda", 16), os.path.abspath("system"), "nothing++":
        monkeypatch.setenv("CXX", compiler)
        load_operators.__wrapped__()
    assert loaded[:3] == [b"system", b"conda", b"system"] and loaded[3] in loaded[:2]


def test_a_compiler_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    monkeypatch.setenv("CXX", fake_compiler("old", 7))
    for step, error in (load_operators.__wrapped__, NetError), (install.require_build_tools, LaunchError):
        with pytest.raises(error, match="old is older than GCC 8; set CXX"):
            step()


@pytest.mark.parametrize(("version", "has"), [(9, False), (10, True)])
def test_bfloat16_needs_a_compiler_that_knows_the_instruction(monkeypatch, version, has):
    monkeypatch.setattr(processor, "processor_features", lambda: ["avx512_bf16"])
    monkeypatch.setenv("CXX", fake_compiler("gcc", version))
    assert processor.has_bfloat16() == has


def test_byteps_is_not_built_on_a_guess_about_mxnet():
    makefile = ROOT / "launch/byteps_build/Makefile"
    said = execute("make", "-n", "-f", makefile, f"LIBMXNET={install.stack.mxnet_folder()}", "NM=nothing", status=2)
    assert "nothing cannot list the symbols of libmxnet.so; install binutils" in said


@pytest.fixture(scope="module", params=["gxx_linux-64=8", "gxx"])
def conda_compiler(request, tmp_path_factory):
    """The oldest GCC that we support, and the newest, which install.md advises to users without root."""
    if not (conda := shutil.which("micromamba") or shutil.which("conda")):
        pytest.skip("needs micromamba or conda")
    prefix = tmp_path_factory.mktemp("compiler") / "env"
    command = [conda, "create", "-q", "-y", "-p", prefix, "--override-channels", "-c", "conda-forge", request.param]
    subprocess.run(command, check=True)
    yield str(prefix / "bin/x86_64-conda-linux-gnu-g++")
    shutil.rmtree(prefix)


@pytest.mark.slow
def test_the_operators_are_right_with_the_oldest_and_the_newest_gcc(conda_compiler):
    tests = [
        ROOT / "tests/net/fused/test_fused.py",
        ROOT / "tests/net/fused/test_bfloat16.py",
        "-k",
        "not resumes and not pays",
    ]
    env = os.environ | {"CXX": conda_compiler, "XDG_CACHE_HOME": os.path.abspath("cache")}
    subprocess.run([sys.executable, "-m", "pytest", "-q", "--basetemp=inner", *tests], env=env, check=True)
    assert len(list(Path("cache/resattn").glob("fused-*.so"))) == 1


@pytest.mark.slow
@pytest.mark.skipif(install.stack.has_gpu_stack(), reason="it builds BytePS for a CPU")
def test_byteps_works_with_the_oldest_and_the_newest_gcc(conda_compiler):
    """It is installed in a venv that sees this one's packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    (packages,) = Path("venv").glob("lib/*/site-packages")
    (packages / "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    python, env = (
        os.path.abspath("venv/bin/python"),
        {"CXX": conda_compiler, "XDG_CACHE_HOME": os.path.abspath("cache")},
    )
    subprocess.run([python, "-m", "resattn.tools", "install-byteps", "--gpu", "0"], env=os.environ | env, check=True)
    assert str(packages.absolute()) in execute(python, "-c", "import byteps; print(byteps.__file__)")
    launch = [python, "-m", "resattn.tools", "launch", "-n", 1, "--servers", 1, "--"]
    assert "came back right" in execute(*launch, python, "-m", "resattn.doctor", "push_pull")
