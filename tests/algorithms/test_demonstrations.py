"""Demonstrations, and policies that are handed over."""

import copy
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC, diagnose, record_episode
from sb3_derl.cli import main
from sb3_derl.common.arrays import each
from sb3_derl.data.demonstrations import read
from sb3_derl.learning import guide
from sb3_derl_envs import NoisyInputs
from tests.helpers import ACTION_SPACES, OBSERVATION_SPACES, VECTOR, Clock, MaskedClock, Noise, weights

BOX = ACTION_SPACES["box1"]
pytestmark = pytest.mark.usefixtures("brief_cloning")


class Echo(gym.Env):
    """Shows a sign, far from 0 and in small units. It pays at the end, if every action repeated the sign."""

    observation_space = spaces.Box(0, 200, (1,))

    def __init__(self, is_box=False, length=12, only_at_first=False, reward=1.0):
        self.action_space = spaces.Box(0, 4, (1,)) if is_box else spaces.Discrete(2)
        self.length, self.only_at_first, self.reward = length, only_at_first, reward

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.is_right = 0, True
        return self.show(), {}

    def show(self):
        if self.only_at_first and self.time:
            return np.float32([100.25])
        self.sign = int(self.np_random.integers(2))
        return np.float32([100 + self.sign / 2])

    def right_action(self):
        return np.float32([1 + 2 * self.sign]) if isinstance(self.action_space, spaces.Box) else self.sign

    def step(self, action):
        self.time += 1
        self.is_right &= bool(np.abs(action - self.right_action()).max() < 0.9)
        is_over = self.time == self.length
        return self.show(), self.reward * (is_over and self.is_right), is_over, False, {}


def recorded(env, count=3, policy=lambda env, _: env.action_space.sample()):
    env.reset(seed=1)
    env.action_space.seed(1)
    return [record_episode(env, policy) for _ in range(count)]


def right(env, count=13):
    return recorded(env, count, lambda env, _: env.unwrapped.right_action())


def score(model, env=None):
    return evaluate_policy(model, env or model.get_env(), 10)[0]


@pytest.mark.parametrize(("cls", "reward"), [(DeA2C, 1), (DePPO, 1), (DeDQN, 1e-3), (DeSAC, 1e3)])
def test_the_policy_is_as_good_as_a_clone_at_once_and_stays_so(cls, reward):
    settings = {"is_box": cls is DeSAC, "reward": reward}
    model = cls("MlpPolicy", make_vec_env(Echo, 2, 0, env_kwargs=settings), seed=100)
    assert model.add_demonstrations(right(Echo(**settings))) is model
    assert score(model) == pytest.approx(reward) and model.num_timesteps == 0
    assert score(model.learn(600)) == pytest.approx(reward)


def test_a_clone_ignores_inputs_by_which_few_episodes_could_be_learned_by_heart(monkeypatch):
    monkeypatch.setattr("sb3_derl.learning.cloning.FEWEST_STEPS", 400)
    monkeypatch.setattr("sb3_derl.learning.cloning.MOST_STEPS", 400)
    model = DePPO("MlpPolicy", make_vec_env(lambda: NoisyInputs(Echo(), 60), 2, 0), seed=100)
    assert score(model.add_demonstrations(right(NoisyInputs(Echo(), 60), 3))) == 1


def test_memory_is_cloned_from_whole_episodes():
    model = DePPO("MlpLstmPolicy", make_vec_env(lambda: Echo(length=5, only_at_first=True), 2, 0), seed=100)
    assert score(model.add_demonstrations(right(Echo(length=5, only_at_first=True), 30))) == 1
    assert score(model.learn(300)) == 1


@pytest.mark.parametrize("stacks", [False, True])
def test_demonstrations_are_raw_under_vec_normalize(stacks):
    env = VecNormalize(make_vec_env(Echo, 2, 0))
    model = DeDQN("MlpPolicy", VecFrameStack(env, 2) if stacks else env, seed=100).add_demonstrations(right(Echo()))
    assert score(model) == 1 and score(model.learn(400)) == 1


@pytest.mark.parametrize("space", [VECTOR, OBSERVATION_SPACES["channels_last"], OBSERVATION_SPACES["dict"]["image"]])
def test_frames_are_stacked_and_transposed_as_the_environments_are(space):
    def make():
        return Noise(spaces.Dict(frame=space), length=4)

    env = DePPO("MultiInputPolicy", VecFrameStack(make_vec_env(make), 3), policy_kwargs={}).get_env()
    env.seed(5)
    seen = [env.reset()["frame"][0].copy(), *(env.step([0])[0]["frame"][0].copy() for _ in range(3))]
    single = make()
    single.reset = lambda reset=single.reset: reset(seed=5)
    (episode,) = read([record_episode(single, lambda *_: 0)], env, env.observation_space, env.action_space)
    np.testing.assert_equal(episode.observations["frame"][:4], seen)


@pytest.mark.parametrize(
    ("cls", "policy", "observations", "actions", "settings"),
    [
        (DePPO, "CnnPolicy", "channels_last", "multi_discrete", {}),
        (DePPO, "MultiInputLstmPolicy", "dict", "box2x3", {}),
        (DePPO, "MlpPolicy", "float64", "box2x3", {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        (DeA2C, "MlpPolicy", "discrete", "multi_binary", {"explorer_class": "a2c"}),
        (DeDQN, "MultiInputPolicy", "dict", "discrete", {"prioritized_replay": True}),
        (DeDQN, "MlpPolicy", "discrete", "discrete", {"explorer_class": "dqn"}),
        (DeSAC, "MlpPolicy", "multi_binary", "box2x3", {"use_sde": True}),
    ],
)
def test_any_spaces_train_and_are_saved(cls, policy, observations, actions, settings, tmp_path):
    def make():
        return Noise(OBSERVATION_SPACES[observations], ACTION_SPACES[actions], length=3)

    small = {"n_steps": 8} if cls in (DePPO, DeA2C) else {"learning_starts": 0, "buffer_size": 16, "batch_size": 8}
    model = cls(policy, make_vec_env(make, 2), seed=0, **small, **settings)
    before = weights(model.policy)
    model.add_demonstrations(SimpleNamespace(**episode | {"rewards": [5, 5, 9]}) for episode in recorded(make(), 2))
    assert not th.equal(before, weights(model.policy))
    model.learn(48).save(tmp_path / "model")
    loaded = cls.load(tmp_path / "model", make())
    np.testing.assert_equal(loaded._method.head_start.state_dict(), model._method.head_start.state_dict())
    assert loaded._method.head_start.guide.weight == 1 and weights(loaded.learn(24).policy).isfinite().all()


def on_a_clock(rewards, start=50):
    count = len(rewards)
    observations = np.arange(start, start + count + 1, dtype=np.float32)[:, None]
    ends = {"terminations": np.zeros(count, bool), "truncations": np.zeros(count, bool)}
    return {"observations": observations, "actions": np.arange(count) % 3, "rewards": rewards, **ends}


def test_they_outlast_the_replay_with_returns_that_stay_within_their_episodes():
    model = DeDQN("MlpPolicy", Clock(), buffer_size=20, gamma=0.5, n_steps=2, seed=0)
    terminated = on_a_clock([8.0, 16.0], 60) | {"terminations": [False, True]}
    sample = model.add_demonstrations([on_a_clock([1.0, 2.0, 4.0]), terminated]).learn(200)._main.sample(2000)
    columns = sample.observations.ravel(), sample.returns, sample.last_discounts
    found = {row for row in zip(*(column.tolist() for column in columns), strict=True) if row[0] >= 50}
    assert found == {(50, 2, 0.25), (51, 4, 0.25), (52, 4, 0.5), (60, 16, 0), (61, 16, 0)}
    assert 0.45 < (sample.observations >= 50).mean() < 0.55


def test_with_masks_a_value_comes_from_the_next_action_alone():
    model = DeDQN("MlpPolicy", MaskedClock(), use_masking=True, n_steps=1, seed=0)
    sample = model.add_demonstrations([on_a_clock([1.0, 2.0, 4.0])]).learn(120)._main.sample(200)
    for start, legal, weight in [(50, [0, 1, 0], 1), (51, [0, 0, 1], 1), (52, [0, 0, 0], 0)]:
        rows = sample.observations[":observation:"].ravel() == start
        assert rows.any() and (sample.last_observations[":mask:"][rows] == legal).all()
        assert (sample.weights[rows] == weight).all()
    DePPO("MlpPolicy", MaskedClock(), use_masking=True).add_demonstrations([on_a_clock([1.0, 2.0])]).learn(300)


def test_in_the_middle_of_training_only_better_ones_are_cloned():
    model = DeDQN("MlpPolicy", make_vec_env(Echo, 2, 0), seed=100).learn(600)
    before = weights(model.policy)
    model.add_demonstrations(recorded(Echo()))
    assert th.equal(before, weights(model.policy)) and score(model) < 1
    assert (model._main.sample(2000).rows.size > 1800) and model._method.head_start.guide.weight == 0
    assert score(model.add_demonstrations(right(Echo()))) == 1


def test_episodes_that_were_never_paid_are_not_cloned():
    model = DeDQN("MlpPolicy", Echo(), seed=100)
    before = weights(model.policy)
    assert th.equal(before, weights(model.add_demonstrations(recorded(Echo())).policy))


def test_a_handed_actor_keeps_its_skill_beside_a_new_critic_and_random_demonstrations():
    class Centred(Echo):
        def show(self):
            return super().show() * 4 - 401

    stock = SAC("MlpPolicy", Centred(is_box=True), policy_kwargs={"net_arch": [32]}, buffer_size=1, seed=100)
    signs, optimizer = th.tensor([[-1.0], [1.0]]), th.optim.Adam(stock.actor.parameters(), 1e-2)
    for _ in range(100):
        optimizer.zero_grad()
        (stock.actor(signs, deterministic=True) - signs / 2).square().mean().backward()
        optimizer.step()
    model = DeSAC.from_stock(stock, seed=100)
    before = weights(model.policy)
    paid = [episode | {"rewards": np.full(12, -1.0)} for episode in recorded(Centred(is_box=True))]
    assert th.equal(before, weights(model.add_demonstrations(paid).policy))
    unguided = copy.deepcopy(model)
    unguided._method.head_start.guide.forget()
    errors = [(own.learn(500).actor(signs, deterministic=True) - signs / 2).abs().max() for own in (model, unguided)]
    assert errors[0] < 0.15 and errors[1] > 2 * errors[0]


def test_the_lead_counts_pairs():
    assert guide.lead([1, 3], [0, 1, 2, 1e9]) == pytest.approx((1 - 2 + 3 - 1) / 8)
    assert guide.lead([0.3], [0.1 + 0.2]) == 0 and guide.lead([2e-9], [1e-9]) == 1


def test_the_guides_weight_falls_while_returns_hold_and_rises_when_they_fall():
    held = DePPO("MlpPolicy", Clock())._method.head_start.guide
    held.begin()
    held.observe(guide.HOLD_STEPS, [5.0] * 40, [0.0])
    assert held.weight == 1
    held.observe(1, [5.0] * 4, [0.0])
    assert held.weight == pytest.approx(np.exp(-4 * 0.5 * 0.03))
    held.observe(1, [6.0] * 20, [0.0])
    assert held.weight == 0
    held.observe(1, [0.0] * 14, [0.0])
    assert held.weight == 1
    held.observe(1, [5.0], [5.0])  # the explorer does as well, so there is nothing to keep
    assert held.weight == 0 and held.network is None
    held.begin(demonstrated=[1.0, 2.0])
    held.observe(1, [0.0], [0.0])
    assert held.weight == 1
    held.observe(1, [0.0], [1.0, 2.0])
    assert held.weight == 0


GOOD = recorded(Noise(OBSERVATION_SPACES["dict"], BOX), 1)[0]
GOOD["observations"] = each(lambda *rows: np.array(rows), *GOOD["observations"])


@pytest.mark.parametrize(
    ("field", "spoil", "message"),
    [
        ("rewards", lambda _: None, "rewards is missing. An episode has the fields observations, .* Found: "),
        ("rewards", lambda own: own[1:], r"rewards has the shape \(6,\), and needs \(7,\)"),
        ("rewards", lambda own: [np.nan, *own[1:]], "rewards has a NaN"),
        ("rewards", lambda own: [1e300, *own[1:]], "rewards has a NaN or an infinite"),
        ("rewards", lambda own: ["1"] * 7, "rewards must be an array of numbers"),
        ("actions", lambda own: [], "actions has no steps"),
        ("actions", lambda own: np.ravel(own), "actions has the shape"),
        ("actions", lambda own: [[0, 1], *own[1:]], "actions must have the same shape"),
        ("actions", lambda own: np.add(own, 4), "actions has values outside"),
        ("actions", lambda own: [(own[0], {}), *own[1:]], "actions must .* of type ndarray and tuple"),
        ("observations", lambda own: each(lambda a: a[:, None], own), r"observations\['image'\] has the shape .*\)$"),
        ("terminations", lambda own: [True] * 7, "terminations is true at step 0"),
        ("observations", lambda own: own["vector"], "observations must be a dict with the keys image, index, vector"),
        ("observations", lambda own: each(lambda a: a[1:], own), r"observations\['image'\].*one more observation"),
        ("observations", lambda own: own | {"index": own["index"] + 3}, r"observations\['index'\] has values outside"),
        ("observations", lambda own: own | {"image": own["image"] / 255}, r"observations\['image'\] has values"),
        ("observations", lambda own: own | {"vector": own["vector"] * np.nan}, r"observations\['vector'\] has a NaN"),
    ],
)
def test_a_bad_episode_is_named_with_its_field_and_nothing_changes(field, spoil, message):
    model = DeSAC("MultiInputPolicy", Noise(OBSERVATION_SPACES["dict"], BOX))
    before = weights(model.policy)
    with pytest.raises(ValueError, match=f"Episode 1 of the demonstrations: {message}"):
        model.add_demonstrations([GOOD, GOOD | {field: spoil(GOOD[field])}])
    assert th.equal(before, weights(model.policy)) and not model._method.head_start.demonstrations


@pytest.mark.parametrize(
    ("field", "spoil", "message"),
    [
        ("rewards", np.zeros_like, "All rewards of the demonstrations are 0"),
        ("observations", lambda own: [own[-1]] * len(own), "observations never change"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_likely_mistake_in_recording_is_named(field, spoil, message):
    episodes = right(Echo(), 3)
    model = DePPO("MlpPolicy", Echo()).add_demonstrations(episodes)
    with pytest.warns(UserWarning, match=message) as caught:
        model.add_demonstrations([own | {field: spoil(own[field])} for own in episodes])
    assert [warning.filename for warning in caught] == [__file__]


def test_the_yaml_key_as_an_argument_leads_to_the_method():
    with pytest.raises(ValueError, match=r"DePPO\(...\).add_demonstrations"):
        DePPO("MlpPolicy", Echo(), demonstrations=[])


def test_a_clone_is_diagnosed_before_it_trains():
    model = DePPO("MlpPolicy", Echo(reward=3), seed=100).add_demonstrations(right(Echo(reward=3)))
    finding = diagnose(model, Echo(reward=2)).finding
    assert finding.endswith("The greedy policy scores 2. The demonstrations' mean return is 3.")


@pytest.mark.parametrize("given", [[], GOOD, "a/name-v0", None])
def test_what_is_no_list_of_episodes_is_refused(given):
    with pytest.raises(ValueError, match="emonstrations"):
        DePPO("MlpPolicy", Clock()).add_demonstrations(given)


@pytest.mark.filterwarnings("ignore:.*is set to None")
def test_a_dataset_of_minaris_own_collector_by_object_id_and_folder(in_tmp_path, tmp_path, monkeypatch, capsys):
    minari = pytest.importorskip("minari")

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    env = minari.DataCollector(gym.make("Push-v0", max_episode_steps=5))
    episodes = [record_episode(env, lambda env, _: env.unwrapped.scripted_action()) for _ in range(2)]
    dataset = env.create_dataset("push/scripted-v0")

    def has_them(model):
        kept = model._method.head_start.demonstrations
        return np.array_equal([own.actions for own in kept], [own["actions"] for own in episodes])

    assert has_them(DeSAC("MultiInputPolicy", "Push-v0").add_demonstrations(dataset))
    with pytest.raises(ValueError, match="actions are in Box"):
        DePPO("MlpPolicy", Clock()).add_demonstrations(dataset)

    def train(source, *flags):
        settings = ["policy:'MultiInputPolicy'", f"demonstrations:{source!r}"]
        task = ["--algo", "desac", "--env", "Push-v0", "-n", "8", "--eval-freq", "-1"]
        return main(["train", *task, *flags, "-params", *settings])

    assert train("push/scripted-v0") == train(str(tmp_path / "sets/push/scripted-v0")) == 0
    assert train("push/scripted-v0", "-i", "logs/desac/Push-v0_1/Push-v0.zip") == 0  # which has them already
    assert all(has_them(DeSAC.load(f"logs/desac/Push-v0_{run}/Push-v0")) for run in (1, 2, 3))
    assert train({"policy": "sb3_derl_envs.demonstrators.scripted", "episodes": 1}) == 0
    assert DeSAC.load("logs/desac/Push-v0_4/Push-v0")._method.head_start.demonstrations[0].rewards[-1] == 0
    assert train("push/other-v0") == 1 and "no local Minari dataset" in capsys.readouterr().err


def on_a_road(places, actions):
    never = np.zeros(len(actions), bool)
    steps = {"actions": np.array(actions), "rewards": np.ones(len(actions)), "terminations": never}
    return {"observations": np.float32(places)[:, None], "truncations": never, **steps}


@pytest.mark.parametrize("cls", [DePPO, DeDQN])
def test_idling_is_not_cloned_but_a_wait_for_something_seen_is(cls):
    """It idles twice at 110 before it goes on. At 120 it waits until that shows as 130."""
    episode = on_a_road([110, 110, 110, 120, 120, 130, 140], [0, 0, 1, 0, 0, 1])
    model = cls("MlpPolicy", Echo(), seed=0).add_demonstrations([episode] * 20)
    assert model.predict(np.float32([[110], [120], [130]]), deterministic=True)[0].tolist() == [1, 0, 1]


def test_demonstrations_never_stand_for_the_returns_of_an_exploiter_that_does_not_act():
    model = DePPO("MlpPolicy", Echo(), seed=0, exploiter_share=0).add_demonstrations(right(Echo()))
    assert not len(model._method.successes.state_dict()["recent"])


def test_a_clone_whose_successes_are_not_rare_still_gets_a_trial():
    model = DePPO("MlpPolicy", Echo(), seed=0).add_demonstrations(right(Echo()))
    trials = []
    for _ in range(4):
        trials.append(model.learn(256, reset_num_timesteps=False)._method.successes.is_on_trial)
    assert any(trials) and np.median(model._method.successes._recent) == 1


def test_a_recorded_episode_has_each_observation_before_its_action():
    episode = record_episode(Clock(), lambda env, observation: int(observation[0]) % 2)
    assert np.ravel(episode["observations"]).tolist() == [0, 1, 2, 3]
    assert episode["actions"] == (0, 1, 0)
    with pytest.raises(ValueError, match="not a VecEnv"):
        record_episode(make_vec_env(Clock), lambda *_: 0)
