"""How often `diagnose` is right, on the runs of known_runs.py. Usage: python benchmarks/verdicts.py [SEED]"""

import sys

import torch as th
from known_runs import RIGHT, RUNS, SET_ASIDE

from sb3_derl import Diagnosis, diagnose


def is_right(truth: str, found: Diagnosis) -> bool:
    return found.verdict in RIGHT[truth] and ("LstmPolicy" in found.advice) == (truth == "needs memory")


if __name__ == "__main__":
    th.set_num_threads(1)
    seed = int(sys.argv[1]) if sys.argv[1:] else 100
    diagnoses = {name: diagnose(run.train(seed)) for name, run in RUNS.items()}
    print("| Runs | Right | Failed runs called healthy | Wrong |\n|---|---|---|---|")
    for label, names in {"set aside": SET_ASIDE, "others": [name for name in RUNS if name not in SET_ASIDE]}.items():
        wrong = [name for name in names if not is_right(RUNS[name].truth, diagnoses[name])]
        flattered = sum(diagnoses[name].verdict == "healthy" for name in wrong if RUNS[name].truth != "solved")
        listed = "; ".join(f"{name}: {diagnoses[name].verdict}" for name in wrong)
        print(f"| {label} | {len(names) - len(wrong)} of {len(names)} | {flattered} | {listed} |")
