"""What a callback keeps on a stock model, so that ``model.save`` stores it."""

from typing import Any


class LiveState:
    """Is saved as ``owner.state_dict()`` of that moment: plain data, which opens without this package."""

    __slots__ = ("owner",)  # SB3 would print the members of a ``__dict__`` into the file

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def state_dict(self) -> dict[str, Any]:
        return self.owner.state_dict()

    def __reduce__(self) -> tuple[type, tuple]:
        return dict, (self.state_dict(),)
