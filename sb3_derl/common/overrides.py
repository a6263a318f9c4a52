"""Telling SB3's own code from what a user has put in its place."""

from types import FunctionType

_LIBRARIES = ("stable_baselines3", "sb3_contrib", "sb3_derl", "torch")


def is_from_a_library(value: object) -> bool:
    """Whether a class, a function or a hook is SB3's, torch's or ours."""
    return (getattr(value, "__module__", None) or "").partition(".")[0] in _LIBRARIES


def assigned_methods(instance: object) -> list[str]:
    """The methods that were replaced on this very object, as in ``policy.forward = ...``."""
    return [name for name in vars(instance) if isinstance(getattr(type(instance), name, None), FunctionType)]


def overridden_methods(instance: object) -> set[str]:
    """The methods and properties of an object that are a user's, whether by a subclass, a patch or an assignment.

    A constructor does not count, nor what lists its arguments: what it builds can be inspected.
    """
    names = set(assigned_methods(instance)) - {"_get_constructor_parameters"}
    for cls in type(instance).__mro__:
        if cls.__module__.startswith(("torch.", "builtins")):
            continue
        for name, member in vars(cls).items():
            function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            if isinstance(function, FunctionType) and name != "__init__" and not is_from_a_library(function):
                names.add(name)
    return names
