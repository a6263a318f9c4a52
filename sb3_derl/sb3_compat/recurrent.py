"""What a script expects of a model in RecurrentPPO's place."""

from functools import cache, partial
from typing import Any

from sb3_contrib import RecurrentPPO

#: The arguments of a recurrent policy that shape its memory.
MEMORY_ARGUMENTS = ("lstm_hidden_size", "n_lstm_layers", "shared_lstm", "enable_critic_lstm", "lstm_kwargs")


@cache
def as_recurrent_ppo(cls: type) -> type:
    """A subclass that differs only in that ``isinstance`` takes it for RecurrentPPO."""
    return RecurrentPPO.register(type(cls.__name__, (cls,), {"__module__": cls.__module__, "__doc__": cls.__doc__}))


def save_memory_arguments(policy: Any, policy_kwargs: dict[str, Any]) -> None:
    """sb3-contrib's ``policy.save`` leaves them out, so its ``load`` works only for its own default size."""
    arguments = {name: value for name, value in policy_kwargs.items() if name in MEMORY_ARGUMENTS}
    policy._get_constructor_parameters = partial(dict, policy._get_constructor_parameters(), **arguments)
