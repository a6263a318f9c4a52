"""Settings: each is checked when it is set, has one home, and is read from there whenever it is needed."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, TypeVar, cast

from sb3_derl.common.checks import check_keys

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., None])
_PARAMETER = re.compile(r"^:param (\w+):.*(?:\n +.*)*", re.MULTILINE)


def anything(name: str, value: Any) -> Any:
    return value


class Setting(Generic[T]):
    """An attribute that lives in its owner's ``settings_home``, or else in its owner's ``__dict__``.

    :param check: takes the name, a value and ``arguments``, and returns what to keep.
    :param fixed: it shapes what is built, so another value is refused.
    """

    def __init__(self, check: Callable[..., T], *arguments: Any, fixed: bool = False) -> None:
        self._check, self._arguments, self.fixed = check, arguments, fixed

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def checked(self, value: Any) -> T:
        return self._check(self.name, value, *self._arguments)

    def __get__(self, owner: Any, cls: type | None = None) -> T:
        if owner is None:
            return cast(T, self)
        try:
            return (owner.settings_home if hasattr(cls, "settings_home") else vars(owner))[self.name]
        except KeyError:
            raise AttributeError(f"{type(owner).__name__!r} object has no attribute {self.name!r}") from None

    def __set__(self, owner: Any, value: Any) -> None:
        home, value = getattr(owner, "settings_home", vars(owner)), self.checked(value)
        if not (self.fixed and self.name in home):
            home[self.name] = value
        elif value != home[self.name]:
            raise ValueError(f"{self.name} cannot change on a model that is built. Pass it to the constructor.")


def checked_settings(cls: type, values: dict[str, Any]) -> dict[str, Any]:
    """``values``, each as the setting of that name in ``cls`` would keep it."""
    return {name: getattr(cls, name).checked(value) for name, value in values.items()}


def names_mistakes(constructor: F) -> F:
    """Refuse an unknown keyword with the nearest valid one, which Python would not give."""
    valid = [name for name in inspect.signature(constructor).parameters if name != "self"]

    @wraps(constructor)
    def checked(self: Any, *args: Any, **kwargs: Any) -> None:
        check_keys(f"{type(self).__name__} argument", kwargs, valid)
        constructor(self, *args, **kwargs)

    return cast(F, checked)


def complete_docstring(cls: type) -> None:
    """Give a class a ``:param:`` line for each argument, in order. One that it lacks comes from its bases."""
    found: dict[str, str] = {}
    for base in cls.__mro__:
        if base.__module__.startswith("sb3_derl"):
            for match in _PARAMETER.finditer(inspect.cleandoc(base.__doc__ or "")):
                found.setdefault(match[1], match[0])
    lines = [found[name] for name in inspect.signature(cls).parameters if name in found]
    cls.__doc__ = _PARAMETER.sub("", inspect.cleandoc(cls.__doc__ or "")).rstrip() + "\n\n" + "\n".join(lines)
