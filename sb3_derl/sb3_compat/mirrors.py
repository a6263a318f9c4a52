"""A setting's home is its config. Scripts read and assign it as an attribute of the model or of a stock algorithm."""

from collections.abc import Iterable
from typing import Any

from sb3_derl.common.settings import Config


class Mirror:
    """Shows some of a config's settings as the attributes of ``owner``, or as its items if it is a dict."""

    def __init__(self, config: Config, owner: object, names: Iterable[str]) -> None:
        self._config = config
        self._owner = owner
        self._names = list(names)
        self.show()

    @property
    def _namespace(self) -> dict[str, Any]:
        return self._owner if isinstance(self._owner, dict) else vars(self._owner)

    def show(self) -> None:
        self._shown = {name: getattr(self._config, name) for name in self._names}
        self._namespace.update(self._shown)

    def adopt(self) -> list[str]:
        """Give the config whatever was assigned since :meth:`show`, and return those names."""
        namespace = self._namespace
        assigned = [name for name, value in self._shown.items() if namespace.get(name, value) is not value]
        try:
            for name in assigned:
                setattr(self._config, name, namespace[name])
        except ValueError:
            self.show()  # so that the model stays usable
            raise
        return assigned
