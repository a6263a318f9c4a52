"""What a subclass or a script may replace. Whatever would be ignored is refused by name."""

from types import FunctionType
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import get_device

from sb3_derl.common.overrides import assigned_methods, is_from_a_library
from sb3_derl.common.settings import Config
from sb3_derl.learning.learner import Learner


def unused_methods(cls: type, stock: type) -> set[str]:
    """The methods of the stock algorithm that ``cls`` has no counterpart for, and so never calls."""
    ours = {name for base in cls.__mro__ if is_from_a_library(base) for name in vars(base)}
    return {name for name in dir(stock) if isinstance(getattr(stock, name), FunctionType) and name not in ours}


def check_subclass(cls: type, stock: type) -> None:
    own = [name for base in cls.__mro__ if not is_from_a_library(base) for name in vars(base)]
    for name in sorted(unused_methods(cls, stock).intersection(own)):
        raise TypeError(f"{cls.__name__} overrides {name}, which is never called here. Use a callback instead.")


def check_assignment(model: BaseAlgorithm, main: Learner, name: str, value: Any) -> None:
    """Of an attribute that is no setting, on a model that is built."""
    if name not in vars(model) and not isinstance(getattr(type(model), name, None), property):
        if name in unused_methods(type(model), type(main.algorithm)):
            raise ValueError(f"{name} cannot be replaced: it is never called here. Use a callback instead.")
        if name in vars(main.algorithm) and name not in ("save", "_logger"):
            raise ValueError(f"{name} cannot be set: the {main.network.role} keeps its own.")
    elif name == "device" and get_device(value) != model.device:
        raise ValueError("device cannot change on a model that is built. Pass it to the constructor, or to load.")
    elif name in ("policy_class", "observation_space", "action_space", "n_envs") and value != getattr(model, name):
        raise ValueError(f"{name} cannot change on a model that is built.")


def check_held(learner: Learner, model_config: Config) -> None:
    """A learner's stock algorithm runs none of its own training, and has none of the whole model's settings."""
    algorithm, role = learner.algorithm, learner.network.role
    for name in assigned_methods(algorithm):
        if name not in ("save", "predict"):
            raise ValueError(
                f"{name} was replaced on the {role}, whose own methods never run. Override it on the model."
            )
    for name in sorted(vars(algorithm).keys() & set(model_config.names()) - {"seed", "verbose", "tensorboard_log"}):
        delattr(algorithm, name)
        raise ValueError(f"{name} cannot be set on the {role}. Set it on the model.")
