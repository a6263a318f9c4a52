"""What a subclass or a script may replace. Whatever would be ignored is refused by name."""

from collections.abc import Iterable
from types import FunctionType

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_derl.common.overrides import assigned_methods, is_from_a_library


def unused_methods(cls: type, stock: type) -> set[str]:
    """The methods of the stock algorithm that ``cls`` has no counterpart for, and so never calls."""
    ours = {name for base in cls.__mro__ if is_from_a_library(base) for name in vars(base)}
    return {name for name in dir(stock) if isinstance(getattr(stock, name), FunctionType) and name not in ours}


def check_subclass(cls: type, stock: type) -> None:
    own = [name for base in cls.__mro__ if not is_from_a_library(base) for name in vars(base)]
    for name in sorted(unused_methods(cls, stock).intersection(own)):
        raise TypeError(f"{cls.__name__} overrides {name}, which is never called here. Use a callback instead.")


def check_held(role: str, algorithm: BaseAlgorithm, foreign: Iterable[str]) -> None:
    """A held stock algorithm runs none of its own training, and has none of the model's ``foreign`` settings."""
    for name in assigned_methods(algorithm):
        if name not in ("save", "predict"):
            raise ValueError(
                f"{name} was replaced on the {role}, whose own methods never run. Override it on the model."
            )
    for name in sorted(vars(algorithm).keys() & set(foreign)):
        del vars(algorithm)[name]
        raise ValueError(f"{name} cannot be set on the {role}. Set it on the model.")
