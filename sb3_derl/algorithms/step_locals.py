"""A callback's ``self.locals``."""

from collections.abc import Callable, Iterator
from typing import Any


class StepLocals(dict):
    """The stock algorithm's names. Those that we have no use for ourselves are worked out when first asked for."""

    def __init__(self, known: dict[str, Any]) -> None:
        super().__init__(known)
        self.makers: dict[str, Callable[[], Any]] = {}
        self.made: dict[str, Any] = {}

    def __missing__(self, name: str) -> Any:
        if name not in self.made:
            self.made[name] = self.makers[name]()
        return self.made[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self.makers:  # it must not outlast its step
            self.made[name] = value
        else:
            super().__setitem__(name, value)

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.makers

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default

    def __iter__(self) -> Iterator[str]:
        return iter([*super().keys(), *self.makers])

    def __len__(self) -> int:
        return super().__len__() + len(self.makers)

    def copy(self) -> dict[str, Any]:
        return {name: self[name] for name in self}

    def keys(self) -> Any:
        return dict.fromkeys(iter(self)).keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()

    def update(self, other: Any = (), **more: Any) -> None:  # type: ignore[override]
        if other is not self:
            super().update(other, **more)
