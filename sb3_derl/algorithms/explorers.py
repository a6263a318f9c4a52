"""The kinds of explorer, and their settings."""

from functools import partial
from typing import Any

from gymnasium import spaces
from torch import nn

from sb3_derl.algorithms.base import without_meaningless
from sb3_derl.common.checks import check_keys, choice, mapping, merged
from sb3_derl.common.settings import checked_settings
from sb3_derl.learning.actor_critic import A2CLearner, PPOLearner
from sb3_derl.learning.learner import Learner
from sb3_derl.learning.q_learning import QLearner
from sb3_derl.learning.settings import stock_defaults
from sb3_derl.learning.soft_actor_critic import SACLearner

#: ReLU, and Adam with its own epsilon rather than SB3's larger one.
POLICY_DEFAULTS = {"activation_fn": nn.ReLU, "optimizer_kwargs": {}}
#: A layer norm before each ReLU. It is made of torch's own parts, so a file that names it opens without this package.
NORMED_RELU = partial(nn.Sequential, nn.GroupNorm(1, 1, affine=False), nn.ReLU())
Q_POLICY_DEFAULTS = {"activation_fn": NORMED_RELU}
SAC_POLICY_DEFAULTS = {"net_arch": [64, 64], "activation_fn": NORMED_RELU}

_A2C = {"learning_rate": 1e-3, "n_steps": 40, "ent_coef": 0.03, "normalize_advantage": True}
_PPO = {"learning_rate": 1e-3, "n_steps": 128, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.05}
_DQN = {"learning_rate": 1e-3, "buffer_size": 100_000, "batch_size": 128, "n_steps": 5, "train_freq": 10, "tau": 0.1}
_DQN |= {"target_update_interval": 200, "exploration_initial_eps": 0.05, "exploration_final_eps": 0.05}
_SAC = {"learning_rate": 1e-3, "batch_size": 128, "n_steps": 5, "tau": 0.02, "ent_coef": "auto_0.01"}
_SAC |= {"train_freq": 8, "gradient_steps": 1, "policy_delay": 1}
#: Each kind's learner, and where its defaults differ from SB3's.
EXPLORERS: dict[str, tuple[type[Learner], dict[str, Any]]] = {
    "a2c": (A2CLearner, {**_A2C, "use_rms_prop": None, "rms_prop_eps": None, "policy_kwargs": POLICY_DEFAULTS}),
    "ppo": (PPOLearner, {**_PPO, "policy_kwargs": POLICY_DEFAULTS}),
    "dqn": (QLearner, {**_DQN, "double_q": True, "huber_loss": False, "policy_kwargs": Q_POLICY_DEFAULTS}),
    "sac": (SACLearner, {**_SAC, "policy_kwargs": SAC_POLICY_DEFAULTS}),
}
#: Two off-policy learners share the exploiter's replay.
_OF_THE_REPLAY = ("buffer_size", "replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage")
_EPSILON = ("exploration_fraction", "exploration_initial_eps", "exploration_final_eps")
_INHERITED = ("gamma", "use_sde", "sde_sample_freq", "learning_starts", *_OF_THE_REPLAY)
_INHERITED_BY_THE_POLICY = (
    "features_extractor_class",
    "features_extractor_kwargs",
    "normalize_images",
    "squash_output",
    "log_std_init",
)


def explorer_name(name: str, kind: Any) -> str:
    names = {learner.stock: key for key, (learner, _) in EXPLORERS.items()}
    return choice(name, names.get(kind, kind), [*EXPLORERS, "auto"])


def automatic_explorer(model: Any) -> str:
    """The exploiter's own kind, unless ``explorer_kwargs`` has a key that only A2C takes."""
    own = explorer_name("explorer_class", model.main_class.stock)
    only_a2c = stock_defaults(A2CLearner.stock).keys() - stock_defaults(model.main_class.stock).keys()
    return "a2c" if only_a2c & model.explorer_kwargs.keys() else own


def explorer_settings(model: Any, policy: Any, is_new: bool) -> dict[str, Any]:
    """``explorer_kwargs``, completed with all that the explorer does not inherit from the model.

    That is saved, so that later defaults change nothing. ``policy`` is the exploiter's name or class.
    """
    cls, ours = EXPLORERS[model.explorer_class]
    needed = {"dqn": spaces.Discrete, "sac": spaces.Box}.get(model.explorer_class, spaces.Space)
    if not isinstance(model.action_space, needed):
        raise ValueError(
            f"explorer_class={model.explorer_class!r} needs {needed.__name__} actions, not {model.action_space}"
        )
    inherited = [name for name in _INHERITED if name in stock_defaults(model.main_class.stock)]
    defaults = merged(stock_defaults(cls.stock), ours)
    defaults.pop("action_noise", None)
    given = dict(model.explorer_kwargs)
    check_keys(
        "explorer_kwargs key", given, {*defaults, "policy", "normalize_values"} - ({*_OF_THE_REPLAY} & {*inherited})
    )
    given["policy_kwargs"] = mapping("policy_kwargs", given.get("policy_kwargs"))
    own_policy = given.pop("policy", None)

    networks = {key: value for key, value in model.policy_kwargs.items() if key in _INHERITED_BY_THE_POLICY}
    if cls.policy_base is not model.main_class.policy_base:
        networks = {key: value for key, value in networks.items() if key not in ("squash_output", "log_std_init")}
    if not isinstance(policy, str):  # a class of the user's own gives the stock policy with its extractor
        extractor = model.policy.features_extractor_class, dict(model.policy.features_extractor_kwargs)
        networks = dict(zip(_INHERITED_BY_THE_POLICY, extractor, strict=False)) | networks
        policy = "MultiInputPolicy" if isinstance(model.observation_space, spaces.Dict) else "MlpPolicy"
    if "features_extractor_class" in given["policy_kwargs"]:
        networks.pop("features_extractor_kwargs", None)
    is_stock = isinstance(own_policy, str | None) or own_policy.__module__.startswith("stable_baselines3.")
    defaults["policy_kwargs"] = merged(defaults["policy_kwargs"], networks) if is_new and is_stock else {}

    settings = merged({name: value for name, value in defaults.items() if name not in inherited}, given)
    return {
        "policy": own_policy or policy,
        **checked_settings(cls, without_meaningless(cls.stock, settings, [*_EPSILON, *inherited])),
    }
