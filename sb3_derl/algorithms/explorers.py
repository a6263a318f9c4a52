"""The kinds of explorer, and their settings."""

from typing import Any

from gymnasium import spaces
from torch import nn

from sb3_derl.algorithms.base import without_meaningless
from sb3_derl.common.checks import check_keys, choice, mapping, merged
from sb3_derl.common.settings import checked_settings
from sb3_derl.learning.actor_critic import A2CLearner, PPOLearner
from sb3_derl.learning.learner import Learner
from sb3_derl.learning.settings import stock_defaults

#: ReLU, and Adam with its own epsilon rather than SB3's larger one.
POLICY_DEFAULTS = {"activation_fn": nn.ReLU, "optimizer_kwargs": {}}

_A2C = {"learning_rate": 1e-3, "n_steps": 40, "ent_coef": 0.2, "normalize_advantage": True}
_PPO = {"learning_rate": 5e-4, "n_steps": 128, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.01}
#: Each kind's learner, and where its defaults differ from SB3's.
EXPLORERS: dict[str, tuple[type[Learner], dict[str, Any]]] = {
    "a2c": (A2CLearner, {**_A2C, "use_rms_prop": None, "rms_prop_eps": None, "policy_kwargs": POLICY_DEFAULTS}),
    "ppo": (PPOLearner, {**_PPO, "policy_kwargs": POLICY_DEFAULTS}),
}
_INHERITED = ("gamma", "use_sde", "sde_sample_freq")
_INHERITED_BY_THE_POLICY = (
    "features_extractor_class",
    "features_extractor_kwargs",
    "normalize_images",
    "squash_output",
)


def explorer_name(name: str, kind: Any) -> str:
    names = {learner.stock: key for key, (learner, _) in EXPLORERS.items()}
    return choice(name, names.get(kind, kind), EXPLORERS)


def explorer_settings(model: Any, policy: Any, is_new: bool) -> dict[str, Any]:
    """``explorer_kwargs``, completed with all that the explorer does not inherit from the model.

    That is saved, so that later defaults change nothing. ``policy`` is the exploiter's name or class.
    """
    cls, ours = EXPLORERS[model.explorer_class]
    defaults = merged(stock_defaults(cls.stock), ours)
    given = dict(model.explorer_kwargs)
    check_keys("explorer_kwargs key", given, [*defaults, "policy"])
    given["policy_kwargs"] = mapping("policy_kwargs", given.get("policy_kwargs"))
    own_policy = given.pop("policy", None)

    networks = {key: value for key, value in model.policy_kwargs.items() if key in _INHERITED_BY_THE_POLICY}
    if not isinstance(policy, str):  # a class of the user's own gives the stock policy with its extractor
        extractor = model.policy.features_extractor_class, dict(model.policy.features_extractor_kwargs)
        networks = dict(zip(_INHERITED_BY_THE_POLICY, extractor, strict=False)) | networks
        policy = "MultiInputPolicy" if isinstance(model.observation_space, spaces.Dict) else "MlpPolicy"
    if "features_extractor_class" in given["policy_kwargs"]:
        networks.pop("features_extractor_kwargs", None)
    is_stock = isinstance(own_policy, str | None) or own_policy.__module__.startswith("stable_baselines3.")
    defaults["policy_kwargs"] = merged(defaults["policy_kwargs"], networks) if is_new and is_stock else {}

    inherited = [name for name in _INHERITED if name in stock_defaults(model.main_class.stock)]
    settings = merged({name: value for name, value in defaults.items() if name not in inherited}, given)
    return {"policy": own_policy or policy, **checked_settings(cls, without_meaningless(cls.stock, settings))}
