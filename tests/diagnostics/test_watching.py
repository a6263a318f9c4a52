"""Curves and maps."""

from dataclasses import replace

import gymnasium as gym
import matplotlib as mpl
import numpy as np
import pytest
from gymnasium import spaces
from matplotlib.text import Text
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_derl import DeA2C, ExplorationCallback, IntrinsicRewardCallback
from sb3_derl.cli import main
from sb3_derl.common.arrays import each
from sb3_derl.common.spaces import is_picture
from sb3_derl.diagnostics import maps
from sb3_derl.diagnostics.watch import Watch
from sb3_derl.experiments.figures import STYLE
from sb3_derl.experiments.run_report import map_figure
from sb3_derl.states.coverage import Coverage
from sb3_derl.states.encoder import StateEncoder
from sb3_derl_envs import MiniGridOneHot
from tests.helpers import OBSERVATION_SPACES, Clock, Noise, random_transitions, vec, walk, weights

pytestmark = pytest.mark.usefixtures("in_tmp_path")
HOSTS = {
    "on-policy": lambda env, **k: (A2C("MlpPolicy", env, seed=0, **k), []),
    "off-policy": lambda env, **k: (DQN("MlpPolicy", env, seed=0, learning_starts=150, **k), []),
    "with a bonus": lambda env, **k: (A2C("MlpPolicy", env, seed=0, **k), [IntrinsicRewardCallback("count", None, 1)]),
    "ours": lambda env, **k: (DeA2C("MlpPolicy", env, seed=0, n_steps=10, **k), []),
}


class Late(Clock):
    """Charges for every step. From its eleventh episode on, every other one ends early, as at a goal."""

    episodes = 0

    def reset(self, **kwargs):
        self.episodes += 1
        is_short = self.episodes > 10 and self.episodes % 2
        self.length, self.truncate, self.reward = 4 if is_short else 6, not is_short, -1.0
        return super().reset(**kwargs)


def coverage_of(space):
    return Coverage(StateEncoder(space, spaces.Discrete(3), np.random.default_rng(0)))


def state_of(model):
    return model.exploration_state.state_dict()


def visits(model):
    layers = np.nan_to_num(maps.layers(state_of(model)["maps"]))
    return layers[maps.EXPLORER] + layers[maps.EXPLOITER]


@pytest.mark.parametrize("host", HOSTS)
def test_the_curves_on_a_task_that_only_charges(host):
    model, callbacks = HOSTS[host](vec(Late, 1))
    model.set_logger(configure("logs", ["csv"]))
    logs = model.learn(160, [*callbacks, ExplorationCallback()], log_interval=1).logger.name_to_value
    assert logs["exploration/first_reward_step"] == 64 and logs["exploration/coverage"] == 7
    assert logs["exploration/rewarded_share"] == pytest.approx(10 / 30)
    with open("logs/progress.csv") as file:
        assert "exploration/rewarded_share" in file.readline()


@pytest.mark.parametrize("host", HOSTS)
def test_watching_changes_no_weight(host, monkeypatch):
    model, callbacks = HOSTS[host](vec(Noise), tensorboard_log="tb")
    watched = weights(model.learn(200, [*callbacks, ExplorationCallback((0, 2))]).policy)
    monkeypatch.setattr(Watch, "add", lambda *_, **__: None)
    model, callbacks = HOSTS[host](vec(Noise))
    assert weights(model.learn(200, callbacks).policy).equal(watched)


@pytest.mark.parametrize("name", OBSERVATION_SPACES)
def test_coverage_rises_with_new_states_alone_in_every_space(name):
    space, counts = OBSERVATION_SPACES[name], []
    coverage, steps = coverage_of(space), random_transitions(space, shape=(10, 2))
    steps = replace(steps, observations=each(lambda array: np.roll(array, 1, axis=0), steps.next_observations))
    for _ in range(5):  # the cells are fitted anew whenever the steps have doubled, here for the last time at the 4th
        coverage.add(steps)
        coverage.catch_up()
        counts.append(coverage.count)
    least = 1 if is_picture(space) else 2  # pictures of pure noise may all be one state
    assert least <= counts[0] <= counts[3] == counts[4] <= 40


def test_coverage_allows_for_collisions():
    coverage, states = coverage_of(spaces.Discrete(10**6)), np.arange(500_000)
    coverage.add(walk(states))
    assert coverage.count == pytest.approx(500_000, rel=0.005)


def test_deep_sea_looks_like_itself_and_both_learners_are_drawn():
    model = DeA2C("MlpPolicy", make_vec_env("DeepSea-10-v0", 4), seed=0, tensorboard_log="tb").learn(2560)
    seen = visits(model)  # of arrivals, so from the second row on
    assert seen.sum(axis=1) == pytest.approx([256] * 9, abs=4) and not np.triu(seen, 2).any() and seen[1, 2]
    images = EventAccumulator("tb/DeA2C_1").Reload()
    both, bonus = (images.Images(f"exploration/{name}")[-1] for name in ("visits", "bonus"))
    assert both.width > 2 * bonus.width


def test_a_minigrid_map_is_the_room():
    env = make_vec_env("minigrid:MiniGrid-Empty-5x5-v0", wrapper_class=MiniGridOneHot)
    seen = visits(A2C("MlpPolicy", env, n_steps=200, seed=0).learn(600, ExplorationCallback()))
    assert seen.shape == (3, 3) and seen.sum() == 600


def test_a_user_names_the_position():
    by_function = A2C("MlpPolicy", Clock(4)).learn(40, ExplorationCallback(lambda seen, info: (seen[0], 2 * seen[0])))
    assert [tuple(cell) for cell in np.argwhere(visits(by_function) == 10)] == [(0, 0), (2, 1), (4, 2), (6, 3)]
    by_inputs = A2C("MlpPolicy", Clock(4)).learn(40, ExplorationCallback((0, 0)))
    assert (visits(by_inputs) == 10 * np.eye(4)).all()
    for position, message in [((0, 1), "position must be"), ("goal", "key for position"), (3, "two indices")]:
        with pytest.raises(ValueError, match=message):
            A2C("MlpPolicy", Clock()).learn(5, ExplorationCallback(position))


@pytest.mark.parametrize("algo", ["dea2c", "a2c"])
def test_the_page_of_one_run_is_self_contained_and_keeps_text_as_text(algo, monkeypatch, capsys):
    monkeypatch.setitem(gym.registry, "Late-v0", gym.envs.registration.EnvSpec("Late-v0", Late))
    with open("late.yml", "w") as file:
        file.write("default: {n_timesteps: 640, intrinsic_reward: count}")
    flags = ["--algo", algo, "--env", "Late-v0", "-conf", "late.yml", "-f", "<b> [1]", "-tb", "<i>"]
    assert main(["train", *flags]) == main(["report", f"<b> [1]/{algo}/Late-v0_1"]) == 0
    with open(capsys.readouterr().out.splitlines()[-1]) as file:
        page = file.read()
    assert page.count('src="data:image/png') == page.count("src=") == 2 and "<i>" not in page
    assert "The mean return went from" in page and "n_timesteps" in page


@pytest.mark.parametrize("cls", [A2C, DeA2C])
def test_a_saved_model_alone_has_a_page_with_values_for_its_settings(cls, capsys):
    cls("MlpPolicy", make_vec_env("Acrobot-v1", 4), n_steps=50, seed=0).learn(4000, ExplorationCallback()).save("model")
    assert main(["report", "model.zip"]) == 0
    with open(capsys.readouterr().out.splitlines()[-1]) as file:
        page = file.read()
    assert "Curves" in page and "<th>gamma</th>" in page and "Schedule" not in page and "<td>auto</td>" not in page


def test_a_colour_bar_has_plain_numbers_and_a_map_of_four_places_is_left_out():
    with mpl.rc_context(STYLE):
        figure = map_figure(state_of(DeA2C("MlpPolicy", make_vec_env("DeepSea-10-v0", 4), seed=0).learn(1280)))
        figure.draw_without_rendering()
    texts = {text.get_text() for text in figure.findobj(Text)}
    assert {"visits", "10"} <= texts and not any("$" in text for text in texts)
    assert map_figure(state_of(DeA2C("MlpPolicy", Clock(4)).learn(640))) is None


def test_a_map_column_says_which_steps_it_shows_and_none_has_only_a_few():
    model = A2C("MlpPolicy", make_vec_env("DeepSea-10-v0", 4), n_steps=65, seed=0).learn(1040, ExplorationCallback())
    titles = [panel.get_title() for panel in map_figure(state_of(model)).axes if panel.get_title()]
    assert titles == ["Steps 0 to 256", "Steps 256 to 512", "Steps 512 to 768", "Steps 768 to 1,040"]


def test_tensorboard_gets_no_map_of_four_places():
    DeA2C("MlpPolicy", Clock(4), tensorboard_log="tb").learn(640)
    assert not EventAccumulator("tb/DeA2C_1").Reload().Tags()["images"]
