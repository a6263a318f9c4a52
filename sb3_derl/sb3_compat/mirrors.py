"""A setting's home is its config. Scripts read and assign it as an attribute of the model or of a stock algorithm."""

from collections.abc import Callable, Iterable
from operator import is_
from typing import Any

from sb3_derl.common.settings import Config
from sb3_derl.learning.learner import Learner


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
        if all(map(is_, map(namespace.get, self._shown), self._shown.values())):  # this runs several times a round
            return []
        assigned = [name for name, value in self._shown.items() if namespace.get(name, value) is not value]
        try:
            for name in assigned:
                setattr(self._config, name, namespace[name])
        except ValueError:
            self.show()  # so that the model stays usable
            raise
        return assigned


class ShownSettings:
    """Shows a model's settings wherever a script looks for them, and takes in what it assigns there.

    :param config: the model's own settings.
    :param main_config: its main learner's.
    :param arguments: the names that its constructor takes.
    """

    def __init__(self, model: object, config: Config, main_config: Config, arguments: Iterable[str]) -> None:
        self._model = model
        self._config = config
        self._homes = {name: own for own in (config, main_config) for name in own.names() if name in arguments}
        self._homes["lr_schedule"] = main_config
        self._learners: list[Learner] = []
        #: Brings the settings that follow from others up to date.
        self.before_showing: Callable[[], None] | None = None
        self.show()

    def __contains__(self, name: str) -> bool:
        return name in self._homes

    def show_on(self, learners: Iterable[Learner]) -> None:
        """From now on, show each learner's settings on its stock algorithm too."""
        self._learners = list(learners)
        self.show()

    def show(self) -> None:
        if self.before_showing:
            self.before_showing()
        self._mirrors = [Mirror(home, self._model, names) for home, names in self._names_by_home()]
        for learner in self._learners:
            names = [name for name in learner.config.names() if name != "policy_kwargs"]
            self._mirrors.append(Mirror(learner.config, learner.algorithm, [*names, "lr_schedule"]))
            if learner.network.role == "explorer":
                given = vars(self._config)["explorer_kwargs"]
                self._mirrors.append(Mirror(learner.config, given, given.keys() - {"policy"}))

    def _names_by_home(self) -> list[tuple[Config, list[str]]]:
        homes = (self._config, self._homes["lr_schedule"])
        return [(home, [name for name, own in self._homes.items() if own is home]) for home in homes]

    def adopt(self) -> None:
        """Take in what a script has assigned to a stock algorithm, which cannot tell us itself."""
        if any([mirror.adopt() for mirror in self._mirrors]):  # noqa: C419  (every mirror must have its turn)
            self.show()

    def assign(self, name: str, value: Any) -> None:
        self.adopt()
        setattr(self._homes[name], name, value)
        self.show()

    def values(self) -> dict[str, Any]:
        """As the constructor takes them."""
        self.adopt()
        return {name: getattr(home, name) for name, home in self._homes.items() if name != "lr_schedule"}
