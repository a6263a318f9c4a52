"""Parses the command line. Each subcommand imports what it needs only when it runs, so help comes at once."""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import gymnasium as gym

from sb3_derl import __version__

_DEBUG = "SB3_DERL_DEBUG"
_ZOO_COMMANDS = {"train": "train one agent, with every flag of rl-zoo", "enjoy": "replay a trained agent"}
# SB3 and rl-zoo refuse bad settings with assertions, torch with RuntimeError, and Python with TypeError.
_MISTAKES = (ValueError, TypeError, RuntimeError, OSError, AssertionError, ImportError, MemoryError, gym.error.Error)


def _count(text: str) -> int:
    if not float(text).is_integer() or float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of at least 1")
    return int(float(text))


def _add_job_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="where results go; runs already there are kept")
    add(
        "--jobs",
        dest="n_jobs",
        type=int,
        default=1,
        metavar="N",
        help="local processes; -1 is one per core (default: 1)",
    )
    add("--ray-address", metavar="ADDRESS", help="run on this Ray cluster instead (needs the ray extra)")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "sb3-derl",
        description="Exploration for Stable-Baselines3: intrinsic rewards and Decoupled RL.",
        epilog=f"Each command has its own --help. Set {_DEBUG}=1 to see the traceback of an error.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    for name, summary in _ZOO_COMMANDS.items():
        command(name, summary)

    sweep = command("sweep", "run methods x tasks x seeds x settings from one file")
    sweep.add_argument("file", metavar="FILE", help="a YAML file, or the name of a shipped sweep such as paper-table1")
    _add_job_options(sweep)
    sweep.add_argument("--dry-run", action="store_true", help="check the file and list the runs still to do")

    report = command("report", "turn a sweep's runs into tables, figures and a page")
    report.add_argument("folder", type=Path, metavar="DIR", help="the sweep's --out; the report goes to DIR/report")

    novelty = command("novelty", "measure how distractions sway novelty, on MNIST or Fashion-MNIST")
    add = novelty.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="a folder of the data set's four IDX files, or .gz")
    _add_job_options(novelty)
    add("--methods", nargs="+", default=["cb", "cb_nokl", "rnd", "simhash"], help="(default: cb cb_nokl rnd simhash)")
    add("--distraction", default="random_boxes", help="random_boxes (the default), object_patch or pixel_noise")
    add("--grid", type=_count, default=9, help="values from 0.1 to 0.9 on each axis of the heat map (default: 9)")
    add("--target-class", type=int, default=0, help="the class whose images are made rare (default: 0)")
    add("--n-images", type=_count, default=60_000, help="training images to use at most (default: 60000)")
    add("--n-steps", type=_count, default=3_000, help="gradient steps for each cell (default: 3000)")
    add("--batch-size", type=_count, default=64, help="images in each gradient step (default: 64)")
    add("--beta", type=float, default=0.01, help="the weight of Curiosity-Bottleneck's KL (default: 0.01)")
    add("--seed", type=int, default=0, help="seeds the data and the networks (default: 0)")

    saliency = command("saliency", "draw Grad-CAM maps of a trained agent's last convolution")
    add = saliency.add_argument
    add("--algo", required=True, help="the algorithm, as for train")
    add("--env", required=True, help="the environment, as for train")
    add("-f", "--folder", default="logs", help="the log folder of train (default: logs)")
    add("--exp-id", type=int, default=0, help="which of its runs; 0, the default, is the latest")
    add("--load-best", action="store_true", help="use the best model rather than the last")
    add("--out", type=Path, required=True, metavar="FILE", help="the PNG file to write")
    add("--n-frames", type=_count, default=8, help="frames to show, 64 at most (default: 8)")
    add("--every", type=_count, default=5, help="steps between two frames (default: 5)")
    add("--seed", type=int, default=0, help="seeds the episode (default: 0)")
    add("--gym-packages", nargs="+", default=[], help="modules to import, which register environments")
    return parser


def _run(argv: list[str]) -> None:
    if os.getcwd() not in sys.path:  # as under `python -m`, so that YAML can name the user's own modules
        sys.path.append(os.getcwd())
    if argv and argv[0] in _ZOO_COMMANDS:
        getattr(import_module("sb3_derl.zoo.commands"), argv[0])(argv[1:])
    else:
        options = vars(_parser().parse_args(argv))
        name = options.pop("command")
        getattr(import_module(f"sb3_derl.experiments.{name}"), name)(**options)


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``sb3-derl`` with these arguments, and return its exit status."""
    try:
        _run(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        print("sb3-derl: interrupted", file=sys.stderr)
        return 130
    except _MISTAKES as error:
        if os.environ.get(_DEBUG):
            traceback.print_exc()
        print(f"sb3-derl: error: {error or type(error).__name__}", file=sys.stderr)
        return 1
    return 0
