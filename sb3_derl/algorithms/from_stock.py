"""Starting from a stock model's networks."""

from typing import Any

import torch as th
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import check_for_correct_spaces

from sb3_derl.algorithms.policies import is_recurrent, takes_our_defaults
from sb3_derl.common.arrays import leaves
from sb3_derl.common.spaces import is_picture, parts
from sb3_derl.learning.config import stock_defaults
from sb3_derl.saving.files import File, reading


def stock_arguments(cls: Any, stock: BaseAlgorithm | File, given: dict[str, Any]) -> tuple[BaseAlgorithm, dict]:
    """The stock model, and the arguments that give a model of ``cls`` the same networks."""
    source = stock if isinstance(stock, BaseAlgorithm) else _load(cls.main_class.stock, stock)
    policy: Any = source.policy
    if not isinstance(policy, cls.main_class.policy_base):
        raise ValueError(f"{cls.__name__} cannot start from a {type(source).__name__} model, whose networks differ")
    if "policy_kwargs" in given:
        raise ValueError("policy_kwargs cannot be given: the networks are the stock model's")
    shape = {k: v for k, v in source.policy_kwargs.items() if k != "use_sde" and not k.startswith("optimizer_")}
    if takes_our_defaults(type(policy)):
        shape |= {"net_arch": policy.net_arch, "activation_fn": policy.activation_fn}
        if any(map(is_picture, leaves(parts(source.observation_space)))):
            shape["features_extractor_class"] = policy.features_extractor_class
        if is_recurrent(type(policy)):
            shape["lstm_hidden_size"] = policy.lstm_actor.hidden_size
    inherited = {
        name: vars(source)[name] for name in ("gamma", "use_sde") if name in stock_defaults(cls.main_class.stock)
    }
    name = next((alias for alias, known in cls.policy_aliases.items() if known is type(policy)), type(policy))
    return source, {"policy": name, **inherited, **given, "policy_kwargs": shape}


def _load(stock: type[BaseAlgorithm], path: File) -> BaseAlgorithm:
    with reading(path, ".zip", f"{stock.__name__} model") as file:
        data = load_from_zip_file(file, device="cpu")[0] or {}
        file.seek(0)
        return (RecurrentPPO if is_recurrent(data["policy_class"]) else stock).load(file, device="cpu")


def copy_weights(source: BaseAlgorithm, model: BaseAlgorithm) -> None:
    assert model.env is not None
    check_for_correct_spaces(model.env, source.observation_space, source.action_space)
    own, weights = model.policy.state_dict(), source.policy.state_dict()
    for key in weights.keys() & {"value_net.weight", "value_net.bias"}:  # DualValuePPO keeps its second head
        weights[key] = th.cat([weights[key].to(model.device), own[key][1:]])
    model.policy.load_state_dict(weights)
