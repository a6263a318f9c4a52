"""Settings as typed dataclasses, whose fields are checked whenever they are set."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import Any, Self, TypeVar, cast

from sb3_derl.common.checks import check_keys

F = TypeVar("F", bound=Callable[..., None])
_PARAMETER = re.compile(r"^:param (\w+):.*(?:\n +.*)*", re.MULTILINE)


def anything(name: str, value: object) -> object:
    return value


def setting(check: Callable[..., object], *arguments: object, fixed: bool = False) -> Any:
    """A field of a :class:`Config`.

    :param check: takes the field's name, a value and ``arguments``, and returns what to keep.
    :param fixed: it shapes what is built, so a later change is refused.
    """
    return field(metadata={"check": check, "arguments": arguments, "fixed": fixed})


@dataclass
class Config:
    """Subclasses are dataclasses whose fields are all made by :func:`setting`."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dataclass_fields__:
            rule = self.__dataclass_fields__[name].metadata
            value = rule["check"](name, value, *rule["arguments"])
            if rule["fixed"] and name in vars(self):
                if value != vars(self)[name]:
                    raise ValueError(f"{name} cannot change on a model that is built. Pass it to the constructor.")
                return
        super().__setattr__(name, value)

    def complete(self, **values: object) -> None:
        """Fill in defaults while a model is being built. This may change a fixed setting."""
        vars(self).update(values)

    @classmethod
    def names(cls) -> list[str]:
        return [own.name for own in fields(cls)]

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, object]) -> Self:
        """Pick this config's fields out of a constructor's arguments."""
        return cls(**{name: arguments[name] for name in cls.names()})


def names_mistakes(constructor: F) -> F:
    """Refuse an unknown keyword with the nearest valid one, which Python would not give."""
    valid = [name for name in inspect.signature(constructor).parameters if name != "self"]

    @wraps(constructor)
    def checked(self: object, *args: object, **kwargs: object) -> None:
        if "demonstrations" in kwargs and hasattr(type(self), "add_demonstrations"):  # it is a key in YAML
            raise ValueError(
                f"Give demonstrations to the model: {type(self).__name__}(...).add_demonstrations(episodes)"
            )
        check_keys(f"{type(self).__name__} argument", kwargs, valid)
        constructor(self, *args, **kwargs)

    return cast(F, checked)


def complete_docstring(cls: type, *configs: type) -> None:
    """Give a class a ``:param:`` line for each argument, in order. One that it lacks comes from a base or a config."""
    found: dict[str, str] = {}
    for base in (base for source in (cls, *configs) for base in source.__mro__):
        if base.__module__.startswith("sb3_derl"):
            for match in _PARAMETER.finditer(inspect.cleandoc(base.__doc__ or "")):
                found.setdefault(match[1], match[0])
    lines = [found[name] for name in inspect.signature(cls).parameters if name in found]
    cls.__doc__ = _PARAMETER.sub("", inspect.cleandoc(cls.__doc__ or "")).rstrip() + "\n\n" + "\n".join(lines)
