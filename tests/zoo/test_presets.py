"""Every preset starts. Their scores come from full runs: see docs/results.md."""

import numpy as np
import pytest

from sb3_derl import DualValuePPO
from sb3_derl.cli import main
from sb3_derl.experiments.sweep_file import SweepFile
from sb3_derl.zoo.configs import SHIPPED, read_yaml

pytestmark = pytest.mark.usefixtures("in_tmp_path")
PRESETS = sorted(
    path.relative_to(SHIPPED).as_posix() for path in SHIPPED.rglob("*.yml") if path.parent.name != "sweeps"
)
PAPER_TASKS = {f"DeepSea-{n}-v0": n for n in (10, 14, 20, 24, 30)}
PAPER_TASKS |= {f"Hallway-{left}-{right}-v0": 2 * left for left in (10, 20, 30) for right in (0, left)}


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_starts(name, tmp_path):
    algo, entries = name.split("/")[-1].removesuffix(".yml").split("-")[0], read_yaml(SHIPPED / name)
    if name.startswith("paper/") and algo != "dual_value_ppo":
        assert {env: entry["n_timesteps"] / 100_000 for env, entry in entries.items()} == PAPER_TASKS
    distinct = {repr({**entry, "n_timesteps": 0}): env for env, entry in entries.items()}
    for env in distinct.values():
        env = {"default": "Pendulum-v1" if algo == "desac" else "CartPole-v1", "atari": "GravitarNoFrameskip-v4"}.get(
            env, env
        )
        small = [f"n_envs:{1 if 'Frameskip' in env else 2}", "buffer_size:100" if algo == "dedqn" else "n_steps:5"]
        assert (
            main(
                [
                    "train",
                    "--algo",
                    algo,
                    "--env",
                    env,
                    "-conf",
                    name,
                    "-n",
                    "10",
                    "--eval-freq",
                    "-1",
                    "-params",
                    *small,
                ]
            )
            == 0
        )
        assert list(tmp_path.glob(f"logs/{algo}/{env}_1/{env}.zip"))


def test_the_atari_preset_runs_a_few_updates_on_a_real_game():
    small = ["n_envs:2", "n_steps:8", "n_epochs:1", "intrinsic_reward_kwargs.update_every:8"]
    small += ["intrinsic_reward_kwargs.warmup_steps:16"]
    task = ["--algo", "dual_value_ppo", "--env", "ALE/MontezumaRevenge-v5", "--eval-freq", "-1"]
    assert main(["train", *task, "-conf", "paper/dual_value_ppo-cb-distracted", "-n", "48", "-params", *small]) == 0
    model = DualValuePPO.load("logs/dual_value_ppo/ALE-MontezumaRevenge-v5_1/ALE-MontezumaRevenge-v5")
    assert model.observation_space.shape == (4, 84, 84) and model._n_updates == 3
    assert model.reward_module.optimizer.state_dict()["state"][0]["step"] == 8  # 4 epochs, after the warm-up


@pytest.mark.parametrize("name", sorted(path.name for path in (SHIPPED / "sweeps").iterdir()))
def test_every_sweep_reads(name):
    runs = SweepFile(SHIPPED / "sweeps" / name).runs()
    assert len(runs) == {"paper-table1.yml": 18 * 11 * 5, "paper-scale.yml": 16 * 2 * 9 * 3}.get(name, len(runs)) > 0
    assert len({repr(run.settings) for run in runs}) == len(runs)


@pytest.mark.parametrize("algo", ["dea2c", "dedqn"])
def test_the_papers_presets_solve_deep_sea_10(algo):
    flags = ["--env", "DeepSea-10-v0", "--seed", "0", "-n", "20000", "--eval-freq", "5000", "--verbose", "0"]
    assert main(["train", "--algo", algo, "-conf", f"paper/{algo}-count", *flags]) == 0
    assert np.load(f"logs/{algo}/DeepSea-10-v0_1/evaluations.npz")["results"][-1] == pytest.approx(0.99)
