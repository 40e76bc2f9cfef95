"""Keyword arguments from flags, YAML, Python and search spaces."""

import shlex
from pathlib import Path

import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from resattn.base.errors import EngineError
from resattn.config.parsing import configure, parse_flags, to_yaml
from resattn.config.train_config import Config
from resattn.experiments.search import Search, read_space

EXPECTED = {"w": 1e-3, "n": 10, "kind": "none", "bias": False, "uri": "http://a/b?c=1", "sizes": [1, 2], "cap": None}


def kwargs(flags="", file=""):
    Path("c.yaml").write_text(file if "loss:" in file else f"loss: mine.py\n{file}")
    return parse_flags(Config, ["-c", "c.yaml", *shlex.split(flags)]).own("loss").kwargs


@pytest.mark.parametrize(
    ("flags", "file"),
    [
        ("--loss-kwargs w=1e-3 n=10 kind=none bias=False --loss-kwargs uri=http://a/b?c=1 sizes=[1,2] cap=None", ""),
        ("--loss-kwargs 'w=.001, n = 010,kind=none bias=off uri=http://a/b?c=1 sizes=[1, 2] cap=null'", ""),
        ("", "loss-kwargs: {w: 1e-3, n: 10, kind: none, bias: no, uri: 'http://a/b?c=1', sizes: [1, 2], cap: ~}"),
    ],
)
def test_values_have_the_types_that_they_spell(flags, file):
    assert repr(kwargs(flags, file)) == repr(dict(sorted(EXPECTED.items())))


def test_keyword_arguments_survive_a_runs_config():
    given = EXPECTED | {"code": "'007'", "text": "a, b=c", "limit": float("inf"), "pair": (1, 2.0)}
    stored = to_yaml(configure(Config, None, {"loss": "mine.py", "loss_kwargs": given}))
    assert repr(kwargs(file=stored)) == repr(dict(sorted((given | {"code": "007"}).items())))


def test_flags_override_keyword_arguments_one_by_one_unless_the_function_is_another():
    file = "loss: mine.py:f\nloss_kwargs: {a: 1, b: 2}"
    assert kwargs("--loss-kwargs b=3 --loss moved/mine.py:f", file) == {"a": 1, "b": 3}
    assert kwargs("--loss mine.py:g --loss-kwargs b=3", file) == {"b": 3}
    assert kwargs("--loss mine.py:g", file) == kwargs("--loss-kwargs none", file) == {}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--loss-kwargs 0.1", "takes NAME=VALUE"),
        ("--loss-kwargs a=", "takes NAME=VALUE"),
        ("--loss-kwargs a=1 a=2", "takes a only once"),
        ("--model-kwargs a=1", "--model-kwargs has no effect without --model FILE.py"),
        ("--optimizer mine.py --wd 0.1", "--weight-decay has no effect"),
        ("--schedule mine.py --warmup-epochs 1", "--warmup-epochs has no effect"),
        ("--augment cutout", "--augment is 'cutout', and takes FILE.py:FUNCTION"),
        ("--optimizer lamb", "or your own as FILE.py:FUNCTION"),
    ],
)
def test_a_mistake_in_a_part_or_its_keyword_arguments_is_refused(flags, message):
    with pytest.raises(EngineError, match=message):
        kwargs(flags)


def test_a_search_varies_some_keyword_arguments_and_keeps_the_others():
    Path("s.yaml").write_text("loss_kwargs: {w: {low: 0, high: 1}, n: {low: 4, high: 16, step: 4}, kind: [l1, 2]}")
    space = read_space(Path("s.yaml"))
    assert space == {
        "loss_kwargs.w": FloatDistribution(0, 1),
        "loss_kwargs.n": IntDistribution(4, 16, step=4),
        "loss_kwargs.kind": CategoricalDistribution(["'l1'", "2"]),
    }
    search = Search(Config(loss="mine.py", loss_kwargs=("w=9", "kept=1")), space, Path(), [], None)
    config = search.config_for(dict(zip(space, [0.25, 8, "'l1'"], strict=True)))
    assert config.own("loss").kwargs == {"w": 0.25, "n": 8, "kind": "l1", "kept": 1}


@pytest.mark.parametrize("part", ["augment", "callback"])
def test_a_flag_replaces_a_configs_part(part):
    Path("c.yaml").write_text(f"{part}: a.py")
    assert getattr(parse_flags(Config, ["-c", "c.yaml", f"--{part}", "b.py"]), part) == "b.py"


@pytest.mark.parametrize("part", ["augment", "callback"])
def test_two_flags_for_one_part_are_refused(refusal, part):
    assert "twice, as a.py and b.py; name one function" in refusal("train", f"--{part}", "a.py", f"--{part}", "b.py")


@pytest.mark.parametrize("key", ["weight", "epsilon"])
def test_an_unindented_keyword_argument_is_refused(refusal, key):
    Path("c.yaml").write_text(f"loss: mine.py\nloss_kwargs:\n{key}: 0.5")
    assert f"c.yaml: loss_kwargs is empty; indent {key}" in refusal("train", "-c", "c.yaml")
