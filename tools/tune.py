"""Search for good options with Optuna, or run a grid of variants and seeds.

Run it again to go on, or several times at once to share the work.
"""

import argparse
import shlex
from pathlib import Path
from typing import Any

from resattn.base.errors import EngineError
from resattn.config.arguments import Parser
from resattn.config.parsing import configure, read_flags, read_keywords
from resattn.config.train_config import Config
from resattn.launch import environment

_TRIALS = 20
_NO_PATH_FLAGS = "trials live in --study, so --save-dir, --log-dir and --resume do not apply"


def main(argv: list[str]) -> None:
    parser = Parser(__doc__, epilog="Other flags are train's, and win over --config and a grid's shared options.")
    parser.add_argument("--config", "-c", metavar="FILE", help="the options that all trials share")
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument(
        "--space", type=Path, metavar="FILE", help="as `lr: {low: 0.01, high: 1, log: true}` or `mix_up: [0, 1]`"
    )
    kind.add_argument(
        "--grid", metavar="FILE", help="options, `seeds: [1, 2, 3]` and `variants:`; or a shipped grid's name"
    )
    parser.add_number("--trials", help=f"in the whole search [{_TRIALS}]")
    parser.add_argument(
        "--study", type=Path, metavar="DIR", help="for the trials, study.db and best.yaml [runs/tune, or runs/GRID]"
    )
    parser.add_argument("--launcher", default="", metavar="COMMAND", help="starts each trial, such as bpslaunch")
    args, others = parser.parse_known_args(argv)
    flags = read_keywords(Config, read_flags(Config, others, {}))
    if flags.get("save_dir") or flags.get("resume") or flags.get("log_dir", Config.log_dir) != Config.log_dir:
        parser.error(_NO_PATH_FLAGS)
    if args.space:
        base = configure(Config, args.config, flags)
        if base.save_dir or base.resume or base.changes("log_dir"):
            parser.error(_NO_PATH_FLAGS)
        _search(base, args)
    elif args.trials:
        parser.error("--trials has no effect with --grid, which runs every variant with every seed")
    else:
        _run_grid(flags, args)


def _search(base: Config, args: argparse.Namespace) -> None:
    environment.prepare()
    from resattn.experiments.search import BEST, Search, describe, read_space

    folder = args.study or Path("runs/tune")
    search = Search.of(base, read_space(args.space), folder, shlex.split(args.launcher))
    best = search.run(args.trials or _TRIALS, [args.space, args.config])
    print(f"Best: trial {best.number}, {best.value:.6f}, {describe(best.params)}\nConfig: {folder / BEST}")


def _run_grid(flags: dict[str, Any], args: argparse.Namespace) -> None:
    from resattn.experiments.grid_file import read_grid

    grid = read_grid(args.grid).overridden(args.config, flags)
    environment.prepare()
    from resattn.experiments.grid import plan, run_grid

    folder = args.study or Path("runs", grid.path.stem)
    runs = plan(grid, folder, bool(args.launcher))
    failed = run_grid(runs, shlex.split(args.launcher))
    if len(failed) < len(runs):
        print(f"Next: resattn compare {shlex.quote(str(folder))}")
    if failed:
        output = failed[0].folder / "console.txt"
        raise EngineError(f"{len(failed)} of {len(runs)} runs failed; see {output}, and run this again to go on")
