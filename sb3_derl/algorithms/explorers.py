"""The kinds of explorer, and their settings."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

from sb3_derl.algorithms.policies import (
    ACTOR_CRITIC_POLICIES,
    NORMED_RELU,
    Policy,
    actor_critic_defaults,
    is_recurrent,
    takes_our_defaults,
)
from sb3_derl.common.checks import check_keys, mapping, merged
from sb3_derl.common.extractors import PatchExtractor
from sb3_derl.exploration.config import DecouplingConfig
from sb3_derl.learning.a2c import A2CLearner
from sb3_derl.learning.config import PLAIN_DQN, LearnerConfig, stock_defaults
from sb3_derl.learning.dqn import DQNLearner
from sb3_derl.learning.learner import Learner
from sb3_derl.learning.on_policy import OnPolicyLearner
from sb3_derl.learning.ppo import PPOLearner
from sb3_derl.learning.sac import SACLearner
from sb3_derl.sb3_compat.recurrent import MEMORY_ARGUMENTS
from sb3_derl.sb3_compat.stock_arguments import without_meaningless

#: Each kind's learner, and where its defaults differ from SB3's.
EXPLORERS: dict[str, tuple[type[Learner], dict[str, Any]]] = {
    "a2c": (
        A2CLearner,
        {
            "learning_rate": 1e-3,
            "n_steps": 40,
            "ent_coef": 0.03,
            "normalize_advantage": True,
            "use_rms_prop": None,
            "rms_prop_eps": None,
        },
    ),
    "ppo": (PPOLearner, {"learning_rate": 3e-3, "n_steps": 128, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.05}),
    "dqn": (
        DQNLearner,
        {
            "learning_rate": 1e-3,
            "buffer_size": 100_000,
            "batch_size": 128,
            "n_steps": 5,
            "train_freq": 10,
            "tau": 0.1,
            "target_update_interval": 200,
            "exploration_initial_eps": 0.05,
            "exploration_final_eps": 0.05,
            "double_q": True,
            "huber_loss": False,
            "policy_kwargs": {"activation_fn": NORMED_RELU},
        },
    ),
    "sac": (
        SACLearner,
        {
            "learning_rate": 1e-3,
            "batch_size": 128,
            "n_steps": 5,
            "tau": 0.02,
            "ent_coef": "auto_relative",
            "train_freq": 32,  # we know of no task on which more of its updates earn their cost
            "gradient_steps": 1,
            "policy_delay": 1,
            "policy_kwargs": {"net_arch": [64, 64], "activation_fn": NORMED_RELU},
        },
    ),
}
#: The most that an explorer discounts by, if it has the bonus alone. A bonus changes too quickly for far sight.
CURIOSITY_GAMMA = 0.95
#: Settings of a DQN that only the exploiter uses.
_NOT_FOR_EXPLORERS = {"prioritized_replay": False, **PLAIN_DQN}
#: Two off-policy learners share the exploiter's replay.
_OF_THE_REPLAY = ("buffer_size", "replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage")
_EPSILON = ("exploration_fraction", "exploration_initial_eps", "exploration_final_eps")
_INHERITED = ("gamma", "use_sde", "sde_sample_freq", "learning_starts", *_OF_THE_REPLAY)
_OF_THE_EXTRACTOR = ("features_extractor_class", "features_extractor_kwargs", "normalize_images")
_OF_THE_ACTIONS = ("squash_output", "log_std_init")


class Inheritance:
    """The explorer's config, which follows the exploiter's in whatever ``explorer_kwargs`` does not give."""

    def __init__(self, config: DecouplingConfig, exploiter: LearnerConfig) -> None:
        self._config = config
        self._exploiter = exploiter
        self._config_class = EXPLORERS[config.explorer_class][0].config_class
        self._last = self._inherited()
        arguments = {**_NOT_FOR_EXPLORERS, "action_noise": None, **self._last, **config.explorer_kwargs}
        self.explorer = self._config_class.from_arguments(arguments)

    def _inherited(self) -> dict[str, Any]:
        shared = set(self._config_class.names()) & set(self._exploiter.names())
        names = shared - {*self._config.explorer_kwargs, *_NOT_FOR_EXPLORERS}
        inherited = {name: getattr(self._exploiter, name) for name in names}
        if "gamma" in inherited and self._config.is_pure_curiosity:
            inherited["gamma"] = min(inherited["gamma"], CURIOSITY_GAMMA)
        return inherited

    def update(self) -> None:
        # An inherited setting that was assigned to the explorer is its own from now on.
        for name, value in self._last.items():
            if getattr(self.explorer, name) != value:
                self._config.explorer_kwargs[name] = getattr(self.explorer, name)
        self._last = self._inherited()
        for name, value in self._last.items():
            setattr(self.explorer, name, value)


def explorer_settings(config: DecouplingConfig, exploiter: Learner, policy: Policy, is_new: bool) -> dict[str, Any]:
    """``explorer_kwargs``, completed with all that the explorer does not inherit from the exploiter.

    That is saved, so that later defaults change nothing. ``policy`` is the exploiter's name or class.
    """
    cls, ours = EXPLORERS[config.explorer_class]
    action_space = exploiter.policy.action_space
    needed = {"dqn": spaces.Discrete, "sac": spaces.Box}.get(config.explorer_class, spaces.Space)
    if not isinstance(action_space, needed):
        raise ValueError(
            f"explorer_class={config.explorer_class!r} needs {needed.__name__} actions, not {action_space}"
        )

    inherited = [name for name in _INHERITED if name in exploiter.config.names()]
    defaults = merged(stock_defaults(cls.stock), ours)
    defaults.pop("action_noise", None)
    given = dict(config.explorer_kwargs)
    shared = set(_OF_THE_REPLAY) & set(inherited)
    check_keys("explorer_kwargs key", given, {*defaults, "policy", "normalize_values"} - shared)
    given["policy_kwargs"] = mapping("policy_kwargs", given.get("policy_kwargs"))
    own_policy = given.pop("policy", None) or _stock_policy(policy, exploiter.policy)
    if (is_recurrent(own_policy) or is_recurrent(policy)) and not issubclass(cls, OnPolicyLearner):
        raise ValueError(f"explorer_class={config.explorer_class!r} cannot go with a recurrent policy. Use 'ppo'.")

    networks: dict[str, Any] = {}
    if is_new and takes_our_defaults(own_policy):
        networks = _inherited_networks(cls, own_policy, exploiter, policy, given["policy_kwargs"])
        if issubclass(cls, OnPolicyLearner):
            space = exploiter.policy.observation_space
            chosen = {k: v for k, v in (networks | given["policy_kwargs"]).items() if v is not PatchExtractor}
            defaults["policy_kwargs"] = actor_critic_defaults(own_policy, space, chosen)
        networks = merged(defaults["policy_kwargs"], networks)
    defaults["policy_kwargs"] = networks

    settings = merged({name: value for name, value in defaults.items() if name not in inherited}, given)
    return {"policy": own_policy, **without_meaningless(cls.stock, settings, [*_EPSILON, *inherited])}


def _stock_policy(policy: Policy, built: BasePolicy) -> str:
    """The exploiter's policy by name. A class of the user's own gives the stock one of its kind."""
    if isinstance(policy, str):
        return policy
    names = (name for name, stock in ACTOR_CRITIC_POLICIES.items() if isinstance(built, stock) and "Cnn" in name)
    kind = "MultiInput" if isinstance(built.observation_space, spaces.Dict) else "Cnn" if any(names) else "Mlp"
    return f"{kind}LstmPolicy" if is_recurrent(policy) else f"{kind}Policy"


def _inherited_networks(
    cls: type[Learner], own_policy: Policy, exploiter: Learner, policy: Policy, given: dict[str, Any]
) -> dict[str, Any]:
    names = list(_OF_THE_EXTRACTOR)
    if cls.policy_base is exploiter.policy_base:
        names += _OF_THE_ACTIONS
    if is_recurrent(own_policy):
        names += MEMORY_ARGUMENTS
    networks = {name: value for name, value in exploiter.config.policy_kwargs.items() if name in names}
    if not isinstance(policy, str):
        networks.setdefault("features_extractor_class", exploiter.policy.features_extractor_class)
        networks.setdefault("features_extractor_kwargs", dict(exploiter.policy.features_extractor_kwargs))
    if "features_extractor_class" in given:
        networks.pop("features_extractor_kwargs", None)
    return networks
