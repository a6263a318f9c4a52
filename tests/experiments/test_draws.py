import json

import gymnasium as gym
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_derl import DeDQN, DePPO
from sb3_derl.cli import main
from sb3_derl.experiments.draws import draw_tables
from sb3_derl.experiments.jobs import write_json
from sb3_derl.experiments.results import load_results, tables
from sb3_derl.experiments.sweep_file import SweepFile
from sb3_derl.experiments.training_run import _FirstSuccess
from sb3_derl.zoo.configs import SHIPPED
from tests.helpers import Clock

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_each_draw_gets_its_policy_its_mark_and_the_methods_that_suit_it():
    plan = SweepFile(SHIPPED / "sweeps/field-drawn.yml")
    runs = {(run.method, run.settings["seed"]): run for run in plan.runs([108, 124])}
    assert [key for key in runs if key[0] in ("DeDQN", "DeSAC")] == [("DeDQN", 108), ("DeSAC", 124)]
    assert [key for key in runs if key[0] in ("DQN", "SAC")] == [("DQN", 108), ("SAC", 124)]
    assert len(runs) == 10 and plan.default_methods == ["DePPO"]
    for seed, policy, mark in [(108, "MlpPolicy", 0.9), (124, "CnnPolicy", 0.7)]:
        assert (runs["PPO", seed].settings["hyperparams"]["policy"], runs["PPO", seed].drawn["mark"]) == (policy, mark)
    bare = runs["DePPO without bystanders", 108]
    assert bare.settings["hyperparams"]["env_kwargs"] == {"bystanders": False, "task_seed": 108}
    assert bare.drawn["parts"]["bystanders"] == "constant"  # so that it shares a row with the whole draw


def test_a_policy_that_a_method_names_stays_and_stop_at_mark_takes_the_draws(tmp_path):
    method = "{algo: ppo, stop_at_mark: 2, hyperparams: {policy: MlpPolicy}}"
    (tmp_path / "s.yml").write_text(f"extends: field-drawn\nmethods: {{Flat: {method}}}")
    settings = SweepFile(tmp_path / "s.yml").runs([124])[-1].settings
    assert (settings["hyperparams"]["policy"], settings["mark"]) == ("MlpPolicy", 0.7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("methods: {A: {algo: ppo, only: {veiw: picture}}}", "Did you mean 'view'"),
        ("methods: {A: {algo: ppo, only: {blended: yes}}}", "in quotes"),
        ("methods: {DePPO: {by_default: false}}", "every method"),
        ("envs: [Maze-v0]", "needs a drawn task"),
        ("envs: {Maze-v0: {drawn: true}}", "needs a seed_argument and a mark"),
        ("envs: {Maze-v0: {drawn: true, seed_argument: layout_seed, random: 0, mark: 1}}", "policy, mark, parts"),
    ],
)
def test_a_bad_file_is_refused(text, message, tmp_path, capsys):
    (tmp_path / "s.yml").write_text(f"extends: field-drawn\n{text}")
    assert main(["sweep", "s.yml", "--out", "runs", "--seeds", "108"]) == 1
    assert message in capsys.readouterr().err


class SucceedsInItsThirdEpisode(gym.Wrapper):
    episodes = 0

    def step(self, action):
        *outcome, terminated, truncated, _ = self.env.step(action)
        info = {"is_success": self.episodes >= 2}  # only its value at an episode's end counts
        self.episodes += terminated or truncated
        return *outcome, terminated, truncated, info


@pytest.mark.parametrize(("algo", "kwargs"), [(PPO, {"n_steps": 32}), (DePPO, {}), (DeDQN, {})])
def test_the_first_success_counts_the_steps_of_every_environment(algo, kwargs):
    def result(build, steps):
        callback = _FirstSuccess()
        algo("MlpPolicy", make_vec_env(build, 2), **kwargs).learn(steps, callback)
        return callback.result

    assert result(lambda: SucceedsInItsThirdEpisode(Clock(5)), 64) == {"first_success": 30}
    assert result(lambda: Clock(5), 16) == {}


def test_the_tables_match_worked_values(tmp_path):
    runs = [("A", 1, "picture", 0.7, 0.7, 100), ("A", 2, "sensor", 0.9, 0.8, 3000), ("A", 3, "sensor", 0.9, 0.0, None)]
    runs += [("B", 1, "picture", 0.7, 0.0, None)]
    listing = []
    for method, seed, view, mark, final, first in runs:
        result = {"steps": [1], "returns": [final], "curves": {}, "timesteps": 1, "cpu_seconds": 1}
        result |= {"worst_return": None, "optimal_return": None, "first_success": first}
        entry = {"name": f"{method}{seed}", "method": method, "env": "D", "seed": seed, "point": {}}
        listing.append({**entry, "parts": {"view": view}, "mark": mark, "recorded": result})
    write_json(tmp_path / "sweep.json", "sweep", {"runs": listing, "marks": {"D": {"random": 0, "mark": 0.9}}})
    results = load_results(tmp_path)
    by_part, by_draw = draw_tables(results).values()
    assert by_part["A"].to_dict() == {
        "all": "1 of 3: 0.33 (0.06 to 0.79)",
        "view: picture": "1 of 1: 1.00 (0.21 to 1.00)",
        "view: sensor": "0 of 2: 0.00 (0.00 to 0.66)",
    }
    assert by_part.loc["view: sensor", "B"] == "not run"
    assert by_draw.loc[1].tolist() == ["0.70 (100)", "0.00 (never)", "picture", 0.7]
    assert [*tables(results).values()][-1]["D"].tolist() == ["3,000 (2 of 3)", "never (0 of 1)"]


def test_the_shipped_sweep_runs_to_a_report(tmp_path, capsys):
    flags = ["--seeds", "123", "--budget", "0.002", "--methods", "DePPO", "DeSAC"]
    assert main(["sweep", "field-drawn", "--out", "runs", *flags]) == main(["report", "runs"]) == 0
    assert "DeSAC has no runs" in capsys.readouterr().out
    assert json.loads(next(tmp_path.glob("runs/runs/*/result.json")).read_text())["first_success"] is None
    assert "| job: lock | 0 of 1" in (tmp_path / "runs/report/results.md").read_text()
