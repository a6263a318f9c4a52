"""The command line. This imports nothing heavy, so help comes at once."""

import argparse
from pathlib import Path

from sb3_derl import __version__
from sb3_derl.common.checks import integer, positive, read_numbers
from sb3_derl.common.flags import Parser, flag_type, whole_number

DEBUG = "SB3_DERL_DEBUG"
ZOO_COMMANDS = {"train": "train one agent, with every flag of rl-zoo", "enjoy": "replay a trained agent"}
_SEED = whole_number(0, 2**32 - 1)


def _jobs(text: str) -> int:
    return -1 if text == "-1" else integer("it", read_numbers(text), 1, 1024)


def _add_job_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="where results go; runs already there are kept")
    add(
        "--jobs",
        dest="n_jobs",
        type=flag_type(_jobs),
        default=1,
        metavar="N",
        help="local processes; -1 is one per core (default: 1)",
    )
    add("--ray-address", metavar="ADDRESS", help="run on this Ray cluster instead (needs the ray extra)")


def make_parser() -> argparse.ArgumentParser:
    parser = Parser(
        "sb3-derl",
        description="Exploration for Stable-Baselines3: intrinsic rewards and Decoupled RL.",
        epilog=f"Each command has its own --help. Set {DEBUG}=1 to see the traceback of an error.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    for name, summary in ZOO_COMMANDS.items():
        command(name, summary)

    sweep = command("sweep", "run methods x tasks x seeds x settings from one file")
    sweep.add_argument("file", metavar="FILE", help="a YAML file, or the name of a shipped sweep such as paper-table1")
    _add_job_options(sweep)
    sweep.add_argument("--dry-run", action="store_true", help="check the file and list the runs still to do")
    add = sweep.add_argument
    add("--envs", "--tasks", nargs="+", metavar="TASK", help="run only these tasks; Taxi is short for field/Taxi-v0")
    add("--methods", nargs="+", metavar="LABEL", help="run only these methods")
    add("--seeds", nargs="+", type=_SEED, metavar="SEED", help="run these seeds instead of the file's")
    share = flag_type(lambda text: positive("it", read_numbers(text)))
    add("--budget", type=share, default=1.0, metavar="SHARE", help="train for this share of the steps (default: 1)")
    add("--device", default="auto", help="as for train: cpu, cuda or auto (the default)")

    report = command("report", "write a page about a sweep, a training run or a saved model")
    report.add_argument(
        "folder",
        type=Path,
        metavar="DIR",
        help="a sweep's --out or a run's folder, which gets DIR/report; or a model's .zip, which gets a page beside it",
    )

    novelty = command("novelty", "measure how distractions sway novelty, on MNIST or Fashion-MNIST")
    add = novelty.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="a folder of the data set's four IDX files, or .gz")
    _add_job_options(novelty)
    methods = ["cb", "cb_nokl", "rnd", "simhash"]
    add("--methods", nargs="+", default=methods, metavar="NAME", help=f"any of {', '.join(methods)} (default: all)")
    add("--distraction", default="random_boxes", help="random_boxes (the default), object_patch or pixel_noise")
    add("--grid", type=whole_number(2, 33), default=9, help="cells on each axis of the map, 2 to 33 (default: 9)")
    add("--target-class", type=whole_number(0, 9), default=0, help="the class whose images are made rare (default: 0)")
    add("--n-images", type=whole_number(1), default=60_000, help="training images to use at most (default: 60000)")
    add("--n-steps", type=whole_number(1, 1e6), default=3_000, help="gradient steps for each cell (default: 3000)")
    add("--batch-size", type=whole_number(1, 4096), default=64, help="images in each gradient step (default: 64)")
    add("--beta", type=float, default=0.01, help="the weight of Curiosity-Bottleneck's KL (default: 0.01)")
    add("--prior", default="normal", help="cb's prior: normal (the default, and the paper's) or mixture, a learned one")
    add("--seed", type=_SEED, default=0, help="seeds the data and the networks (default: 0)")

    saliency = command("saliency", "draw Grad-CAM maps of a trained agent's last convolution")
    add = saliency.add_argument
    add("--algo", required=True, help="the algorithm, as for train")
    add("--env", required=True, help="the environment, as for train")
    add("-f", "--folder", default="logs", help="the log folder of train (default: logs)")
    add("--exp-id", type=whole_number(), default=0, help="which of its runs; 0, the default, is the latest")
    add("--load-best", action="store_true", help="use the best model rather than the last")
    add("--out", type=Path, required=True, metavar="FILE", help="the PNG file to write")
    add("--n-frames", type=whole_number(1, 64), default=8, help="frames to show, 64 at most (default: 8)")
    add("--every", type=whole_number(1), default=5, help="steps between two frames (default: 5)")
    add("--seed", type=_SEED, default=0, help="seeds the episode (default: 0)")
    add("--gym-packages", nargs="+", default=[], help="modules to import, which register environments")
    return parser
