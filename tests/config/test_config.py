import sys
from pathlib import Path

import pytest
from support import ROOT, execute

from resattn.base.errors import EngineError
from resattn.config.option import options_of
from resattn.config.parsing import parse_flags, to_line, to_yaml
from resattn.config.reference import reference_page
from resattn.config.train_config import Config
from resattn.tools.__main__ import VERBS


def parse(flags="", file=None):
    if file is not None:
        Path("c.yaml").write_text(file, newline="")
        flags += " --config c.yaml"
    return parse_flags(Config, flags.split())


def test_the_2019_flags_keep_their_spelling_and_defaults():
    flags = "--num-layers 56 --log-dir ./logs -j 2 --workers 2 --epochs 200 -b 32 --batch-size 32 --lr 0.1 --learning-rate 0.1"
    flags += " --momentum 0.9 --weight-decay 1e-4 --wd 1e-4 --warmup-epochs 5 --mix-up 0 --alpha 1.0 --epsilon 0.0"
    assert parse(f"{flags} --float16 0 --save-period 10") == parse()


def test_values_mean_what_they_look_like_and_flags_win():
    file = "\ufeff# mine\r\nWD: 1e-4\r\nOptimizer: SGD\r\n\r\nmix-up: true\r\nno_wd: 1\r\nmirror: no\r\nseed: 010\r\nlr: 1\r\nmean: 1 2 3\r\n"
    expected = Config(optimizer="sgd", mix_up=True, no_wd=True, mirror=False, seed=10, lr=0.5, mean=(1, 2, 3), std=())
    assert parse("--lr 5e-1 --std auto", file) == expected


def test_flags_take_underscores_and_lists_in_any_case_and_separator():
    assert parse("--mix_up --metrics F1,auc kappa") == Config(mix_up=True, metrics=("f1", "auc", "kappa"))


@pytest.mark.parametrize("flags", ["", "--config cifar10-fast", "--config finetune"])
def test_the_logs_options_can_be_typed_back(flags):
    assert parse(" ".join(f"--{pair}" for pair in to_line(parse(flags)).split())) == parse(flags)


def test_none_empties_a_files_list_or_name():
    assert parse("--size-schedule None --init-from none", "size_schedule: [16]\ninit_from: runs/a") == Config()


def test_a_flag_takes_along_the_files_options_that_it_leaves_without_effect():
    assert parse("--mix-up 0 --steps 9", "mix_up: 1\nalpha: 0.2\nepochs: 3") == Config(steps=9)


@pytest.mark.parametrize(
    ("flags", "dropped"),
    [
        ("-c finetune --freeze-backbone", ["layer_decay"]),
        ("-c finetune --init-from runs/a", ["pretrained"]),
        ("-c finetune --schedule one-cycle", ["warmup_epochs"]),
        ("-c cifar10-fast --init-from runs/a --freeze-backbone", ["identity_init", "optimizer", "muon_lr"]),
        ("-c cifar10-fast --batch-norm frozen", ["bias_lr_scale"]),
    ],
)
def test_a_flag_wins_over_whatever_of_a_config_it_contradicts(flags, dropped):
    config, alone = parse(flags), parse(" ".join(flags.split()[:2]))
    assert all(alone.changes(name) and not config.changes(name) for name in dropped) and config.lr == alone.lr


def test_a_yaml_alias_of_a_list_is_read():
    assert parse(file="mean: &same [1, 2, 3]\nstd: *same").std == (1, 2, 3)


def test_a_size_may_have_two_sides():
    assert {parse(f"--input-size {size}").input_size for size in ("24x40", "24 40", "24,40", "24X40")} == {(24, 40)}
    assert parse(file=to_yaml(parse("--input-size 24x40"))).input_size == (24, 40)


@pytest.mark.parametrize(
    ("flags", "file", "message"),
    [
        ("", "mixup_: 1\nwarmup_epoch: 1", "c.yaml: warmup_epoch is no option; did you mean warmup_epochs?"),
        ("--epoch 3", None, "--epoch is no option; did you mean --epochs?"),
        ("", "lr: 1\nlearning-rate: 2", "c.yaml: lr is set twice"),
        ("", "lr: 0,1", "c.yaml: --lr is '0,1', and takes a number"),
        ("", "lr = 1", "c.yaml: expected lines of `option: value`"),
        ("", "lr: [1", "c.yaml: not valid YAML"),
        ("", "alpha: 0.2", "--alpha has no effect without --mix-up"),
        ("--optimizer adamm", None, "did you mean adam?"),
        ("--lr nan", None, "--lr is 'nan'"),
        ("-b 0", None, "--batch-size is '0', and takes a whole number in [1, inf)"),
        ("--mix-up 2", None, "takes 0 or 1"),
        ("--num-layers 57", None, "takes 56, 92"),
        ("--mean 1,2", None, "takes 3 values"),
        ("--optimizer adam --momentum 0.5", None, "--momentum has no effect without --optimizer nag/sgd/muon"),
        (
            "--pretrained --freeze-backbone --layer-decay 0.5",
            None,
            "--layer-decay has no effect with --freeze-backbone",
        ),
        ("--lr-steps 3", None, "did you mean --milestones?"),
        ("--input-size 3x4x5", None, "takes one side, or a height and a width"),
        ("--schedule one-cycle --warmup-epochs 1", None, "--warmup-epochs has no effect"),
        ("", "lr: " + "[" * 50_000, "c.yaml: line 1 is nested"),
        (
            "",
            "a: &a [1, 1]\n"
            + "".join(f"{b}: &{b} [{f'*{a}, ' * 99}]\n" for a, b in zip("abcde", "bcdef", strict=True)),
            "c.yaml: line 2 is nested",
        ),
        ("", "#" * 2_000_000, "c.yaml: it is larger than"),
        ("--epochs 3 --steps 9", None, "--steps and --epochs"),
        ("--loss mse --monitor auc", None, "--monitor: auc cannot be measured with --loss mse"),
        ("--resume", None, "--resume needs --save-dir"),
        ("--config nowhere", None, "nowhere: no such file"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_mistakes_are_refused_by_name(flags, file, message):
    with pytest.raises(EngineError) as refused:
        parse(flags, file)
    assert message in str(refused.value) and "\n" not in str(refused.value)


@pytest.mark.parametrize("path", sorted((ROOT / "resattn/configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_are_found_by_name_and_survive_being_saved(path):
    config = parse(f"--config {path.stem}")
    assert config != Config() and parse(file=to_yaml(config)) == config


def test_the_cifar10_config_is_the_published_recipe():
    expected = Config(batch_size=128, warmup_epochs=10, mix_up=True, lr=0.2, weight_decay=8e-4)
    assert parse("--config attention56-cifar10") == expected


def test_the_reference_page_is_current():
    assert (ROOT / "docs/options.md").read_text() == reference_page(), (
        "python -m resattn.config.reference > docs/options.md"
    )


def test_help_is_grouped_and_loads_no_framework():
    script = (
        "import sys; from resattn.tools.__main__ import VERBS, run\n"
        "assert [run(verb, ['--help']) for verb in VERBS] == [0] * len(VERBS)\n"
        "assert not {'mxnet', 'nvidia.dali', 'matplotlib', 'sklearn', 'optuna'} & set(sys.modules)"
    )
    shown = execute(sys.executable, "-c", script)
    assert shown.count("usage:") == len(VERBS) and "\nSchedule:\n" in shown
    assert all(option.flag in shown for option in options_of(Config).values())
