"""Checks on settings, with errors that name the cause and the nearest valid spelling."""

import difflib
import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, TypeVar

T = TypeVar("T")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def unknown(kind: str, name: Any, valid: Iterable[str]) -> ValueError:
    """The error for a ``name`` that is not among the ``valid`` ones."""
    valid = sorted(map(str, valid))
    by_lower_case = {option.lower(): option for option in valid}
    typed = str(name).lower()
    versioned = [option for option in by_lower_case if option.startswith(f"{typed}-v")]
    nearest = versioned[-1:] or difflib.get_close_matches(typed, by_lower_case, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    listing = f" Valid: {', '.join(valid) or 'none'}." if len(valid) <= 12 or (not nearest and len(valid) <= 60) else ""
    return ValueError(f"Unknown {kind} {name!r}.{hint}{listing}")


def canonical(name: Any) -> str:
    """A name with letter case, and the difference between ``-`` and ``_``, taken out."""
    return str(name).lower().replace("-", "_")


def choice(kind: str, name: Any, valid: Iterable[str]) -> str:
    """The one of ``valid`` that ``name`` spells."""
    options = {canonical(option): option for option in valid}
    if name in options.values():
        return str(name)
    if canonical(name) not in options:
        raise unknown(kind, name, options.values())
    return options[canonical(name)]


def mapping(name: str, value: Any) -> dict[str, Any]:
    """A copy of a dict of settings. ``None`` is an empty one."""
    if value is not None and not isinstance(value, Mapping):
        raise ValueError(f"{name} must be a dict of names and values, not {value!r}")
    return dict(value or {})


def check_keys(kind: str, given: Iterable[str], valid: Iterable[str]) -> None:
    valid = set(valid)
    for key in given:
        if key not in valid:
            raise unknown(kind, key, valid)


def parameters(cls: type) -> tuple[dict[str, Any], bool]:
    """A class's keywords with their defaults, following ``**kwargs`` up its bases, and whether it takes others."""
    defaults: dict[str, Any] = {}
    for base in cls.__mro__[:-1]:
        if "__init__" in vars(base):
            own = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            defaults = {
                p.name: p.default for p in own if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
            } | defaults
            if all(p.kind != p.VAR_KEYWORD for p in own):
                return defaults, False
    return defaults, True


def check_switches(given: Mapping[str, Any], cls: type) -> None:
    """Refuse text for an argument of ``cls`` that is true or false."""
    for name, default in parameters(cls)[0].items():
        if isinstance(default, bool):
            switch(name, given.get(name))


def check_arguments(kind: str, given: Mapping[str, Any], cls: Any) -> None:
    """Refuse a keyword that the class ``cls`` does not take.

    A constructor from elsewhere that has ``**kwargs`` may read them itself, so its keywords are left to it.
    """
    if not isinstance(cls, type):
        return
    constructor = cls.__init__  # type: ignore[misc]
    home = getattr(constructor, "__module__", "")
    takes_more = any(p.kind == p.VAR_KEYWORD for p in inspect.signature(constructor).parameters.values())
    if not takes_more or home.startswith("sb3_derl."):
        check_keys(kind, given, parameters(cls)[0])
    if home.startswith(("sb3_", "stable_baselines3")):
        check_switches(given, cls)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number from ``low`` to ``high``."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    if not low <= float(value) <= high:
        limits = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be {limits}, not {value!r}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be greater than 0, not {value!r}")
    return float(value)


def integer(name: str, value: Any, low: float = 1, high: float = math.inf) -> int:
    """A whole number from ``low`` to ``high``. ``1e5`` is one."""
    if not number(name, value, low, high).is_integer():
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    return int(value)


def switch(name: str, value: Any) -> bool:
    """True or false. Python would take the text ``"flase"`` as true."""
    if isinstance(value, str):
        raise ValueError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def optional(check: Callable[..., T]) -> Callable[..., T | None]:
    """The same check, which lets ``None`` through."""
    return lambda name, value, *arguments: None if value is None else check(name, value, *arguments)


def or_auto(check: Callable[..., T]) -> Callable[..., Any]:
    """The same check, which lets ``"auto"`` through."""
    return lambda name, value, *arguments: "auto" if str(value).lower() == "auto" else check(name, value, *arguments)


def scheduled(name: str, value: Any, progress_remaining: float) -> float:
    """The current value of a number, a function of the progress remaining, or rl-zoo's ``"lin_0.1"``."""
    if type(value) is float and math.isfinite(value):
        return value
    progress_remaining = max(progress_remaining, 0.0)
    if isinstance(value, str) and value.startswith("lin_"):
        return number(name, read_numbers(value.removeprefix("lin_"))) * progress_remaining
    return number(name, value(progress_remaining) if callable(value) else read_numbers(value))


def read_numbers(value: Any) -> Any:
    """Turn the text of a number into that number, at any depth. YAML 1.1 reads ``1e-3`` as text."""
    if type(value) is dict:
        return {key: read_numbers(item) for key, item in value.items()}
    if type(value) is list and any(isinstance(item, str | dict | list) for item in value):
        return [read_numbers(item) for item in value]
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        is_float = "." in value and "e" not in value.lower()  # 1.0 is one, while 1e5 may be a count
        return int(float(value)) if float(value).is_integer() and not is_float else float(value)
    return value


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """``base`` with ``changes`` laid over it key by key, at every depth. Neither is modified."""
    result = {key: merged(value, {}) if type(value) is dict else value for key, value in base.items()}
    for key, value in changes.items():
        if type(value) is dict:
            value = merged(result[key] if type(result.get(key)) is dict else {}, value)
        result[key] = value
    return result


def described(value: Any) -> Any:
    """Settings as plain data that compares equal across processes."""
    if isinstance(value, dict):
        return {key: described(item) for key, item in value.items() if key not in ("seed", "device")}
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return getattr(value, "__name__", type(value).__name__)
