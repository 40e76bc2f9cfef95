"""The manual's links, paths and flags exist, and its examples of the library run."""

import io
import re
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

import pytest
from support import ROOT

from resattn.tools.__main__ import VERBS, run

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*"
FLAGS_OF_OTHER_PROGRAMS = {
    "--heat-maps",  # the exported script
    *("--no-deps", "--system-site-packages", "--shm-size"),  # pip, venv and Docker
    *("--nodes", "--gres"),  # Slurm
    "--nproc-per-node",  # torchrun
    "--rounds",  # python -m benchmarks
}
TAKE_TRAINS_FLAGS = ("fit", "audit", "tune")
SOURCE_FOLDERS = (
    "benchmarks",
    "docs",
    "examples",
    "launch",
    "net",
    "resattn",
    "tests",
    "tools",
    *(f"data/{name}" for name in ("packing", "records", "sources", "splits", "targets")),
)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors_of(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Each relative link's file and anchor."""
    for link in re.findall(r"\]\(([^)\s]+)\)", prose_of(page)):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


@cache
def flags_of(verb):
    """Those that its help lists, and not those that a description mentions."""
    with redirect_stdout(io.StringIO()) as printed:
        assert run(verb, ["--help"]) == 0
    listed = [re.split(r"\s\s", line.strip())[0] for line in re.findall(r"^  -.*", printed.getvalue(), re.M)]
    return set(re.findall(FLAG, " ".join(listed))) | (flags_of("train") if verb in TAKE_TRAINS_FLAGS else set())


@each_page
def test_links_and_anchors_resolve(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in links_of(PAGES[0])}
    assert not [page.name for page in PAGES[1:] if page.resolve() not in linked]


@each_page
def test_paths_in_the_repository_exist(page):
    text = re.sub(r"\]\([^)]*\)", "]", page.read_text())
    files = re.findall(r"(?<![\w/.-])(?:[\w.-]+/)+[a-z_][\w-]*\.(?:py|h|cc|md|sh|sbatch)\b", text)
    others = re.findall(rf"(?<![\w/.-])(?:{'|'.join(SOURCE_FOLDERS)})/(?:[\w./-]*[\w/])?", text)
    modules = [f"{name.replace('.', '/')}.py" for name in re.findall(r"-m (resattn\.[\w.]+)", text)]
    written = {"twin/train.py"}  # by an export
    assert not [path for path in {*files, *others, *modules} - written if not (ROOT / path).exists()]


@each_page
def test_flags_exist(page):
    known = FLAGS_OF_OTHER_PROGRAMS.union(*map(flags_of, VERBS))
    assert not set(re.findall(FLAG, page.read_text())) - known


@each_page
def test_commands_are_shown_with_their_own_flags(page):
    text = re.sub(r"python (\S+/)?train_cifar.py", "resattn train", page.read_text())
    text = text.replace("python tools/im2rec.py", "resattn im2rec").replace(" -- ", "\n")
    commands = re.findall(rf"resattn ({'|'.join(VERBS)}) ([^`#\n]*)", text)
    assert not [
        (verb, flag) for verb, rest in commands for flag in re.findall(FLAG, rest) if flag not in flags_of(verb)
    ]


@pytest.mark.learns
def test_the_examples_of_the_library_run(shapes, monkeypatch, capsys):
    own_loop, own_task = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)
    monkeypatch.setattr("sys.argv", ["example.py", "--lr", "0.001"])
    for example in own_loop.replace("range(3)", "range(1)"), own_task:
        exec(example.replace("data/digits", str(shapes)), {})
    assert "epoch 0: accuracy" in capsys.readouterr().out
    assert "Max accuracy: 1.0" in next(Path("logs").glob("digits_*.log")).read_text()
