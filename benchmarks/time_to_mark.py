"""How much sooner our defaults solve a task than the stock algorithm, in CPU seconds, by the sweep `time-to-mark`.

Usage: python benchmarks/time_to_mark.py FOLDER, once that sweep has run there.
A stock run that never reaches the mark counts with all of its seconds, so that its ratio is a lower bound.
"""

import math
import statistics
import sys
from pathlib import Path

from sb3_derl.experiments.results import load_results, seconds_to_mark

#: For each stock method, ours and the least ratio.
RIVALS = {"Tuned PPO": ("DePPO", 1), "Tuned SAC": ("DeSAC", 1), "SAC": ("DeSAC", 3)}
TARGET_MEAN = 5


def main(folder: Path) -> int:
    cells = dict(list(load_results(folder).done.groupby(["method", "env"], sort=False)))
    tuned_ratios = []
    is_missed = False
    print("| Task | Ours | Seconds | Stock | Seconds | Times quicker, by the medians |\n|---|---|---|---|---|---|")
    for (stock, env), theirs in cells.items():
        if stock not in RIVALS:
            continue
        name, target = RIVALS[stock]
        ours = cells[name, env]
        our_seconds = ours.cpu_seconds.where(ours.has_reached_mark, math.inf)
        ratio = statistics.median(theirs.cpu_seconds) / statistics.median(our_seconds)
        is_missed |= ratio < target
        if stock.startswith("Tuned"):
            tuned_ratios.append(ratio)
        print(f"| {env} | {name} | {seconds_to_mark(ours)} | {stock} | {seconds_to_mark(theirs)} | {ratio:.1f} |")
    if tuned_ratios:  # a sweep that was cut down may have none
        mean = math.prod(tuned_ratios) ** (1 / len(tuned_ratios))
        is_missed |= mean < TARGET_MEAN
        print(f"\nThe geometric mean against tuned settings is {mean:.1f}.")
    return int(is_missed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
