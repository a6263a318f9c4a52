"""What makes a stock SB3 algorithm learn from steps that it did not collect itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import update_learning_rate
from torch import nn

from sb3_derl.algorithms.acting import make_actor
from sb3_derl.algorithms.distributions import Choices
from sb3_derl.common.checks import check_arguments, check_switches, choice, integer, mapping, number, positive
from sb3_derl.common.optim import GradientStep, Term, weighted
from sb3_derl.common.spaces import is_float, magnitudes
from sb3_derl.common.transitions import Observations, Transitions

#: A third value for ``normalize_advantage``.
SOFT = "soft"

_PLAIN_LAYERS = (nn.Linear, nn.Conv2d, nn.ReLU, nn.Tanh, nn.Flatten, nn.Sequential, nn.ModuleDict)
_WHOLE_NUMBERS = {
    "n_steps": 1,
    "n_epochs": 1,
    "batch_size": 1,
    "buffer_size": 1,
    "learning_starts": 0,
    "gradient_steps": -1,
    "target_update_interval": 1,
}
_FRACTIONS = ("gamma", "gae_lambda", "tau")


@dataclass(frozen=True)
class Rollout:
    """Steps for a learner: its own rewards, the actions as they were drawn, and their log-probabilities then."""

    steps: Transitions
    log_probs: np.ndarray


@dataclass(frozen=True)
class Pull:
    """A loss term that draws a learner's policy toward another's."""

    toward: "Learner"
    divergence: Callable[[Choices, Choices], th.Tensor]
    coef: float

    def term(self, own: Choices, observations: Any) -> Term:
        return weighted(self.divergence(own, self.toward.choices(observations)).mean(), self.coef)


def is_stock(policy: nn.Module) -> bool:
    """Whether a policy is made of SB3's own modules and plain layers."""
    return all(
        type(module) in _PLAIN_LAYERS or type(module).__module__.startswith("stable_baselines3.")
        for module in policy.modules()
    )


def _checked(settings: dict[str, Any], stock: type) -> dict[str, Any]:
    settings = dict(settings)
    for name, value in settings.items():
        if name in _WHOLE_NUMBERS:
            settings[name] = integer(name, value, _WHOLE_NUMBERS[name])
        elif name in _FRACTIONS:
            number(name, value, 0, 1)
        elif name in ("ent_coef", "vf_coef"):
            number(name, value)
        elif name in ("learning_rate", "clip_range") and not callable(value):
            number(name, value, 0)
        elif name == "normalize_advantage" and isinstance(value, str):
            settings[name] = choice(name, value, [SOFT])
        elif name == "max_grad_norm" and value != np.inf:
            positive(name, value)
    check_switches({name: value for name, value in settings.items() if name != "normalize_advantage"}, stock)
    settings["policy_kwargs"] = mapping("policy_kwargs", settings.get("policy_kwargs"))
    return settings


class Learner(BaseAlgorithm, ABC):
    """Comes before a stock algorithm in a subclass's bases."""

    #: The stock algorithm.
    stock: type[BaseAlgorithm]
    gamma: float
    max_grad_norm: float
    host: Any
    actor: Any
    _descend: GradientStep
    _has_modes: bool

    #: Whether it keeps steps for later, and so wants them as they were before ``VecNormalize``.
    replays = False
    log_prefix = "train"
    pull: Pull | None = None
    #: Self-imitation: draws steps of the best episodes, or ``None`` while there are none to imitate.
    examples: Callable[[], Any] | None = None
    imitation_coef = 0.0

    @classmethod
    def build(cls, host: BaseAlgorithm, policy: str | type[BasePolicy], settings: dict[str, Any]) -> Any:
        """A learner for ``host``'s spaces. It gets no seed: that would reseed the global generators."""
        learner = cls(policy, None, device=host.device, _init_setup_model=False, **_checked(settings, cls.stock))  # type: ignore[call-arg]
        check_arguments("policy_kwargs key", learner.policy_kwargs, learner.policy_class)
        learner.observation_space, learner.action_space = host.observation_space, host.action_space
        learner.n_envs = host.n_envs
        learner._setup_model()
        learner.host = host
        learner.actor = make_actor(learner.policy)
        learner._descend = GradientStep()
        learner._has_modes = not is_stock(learner.policy)  # dropout and the like behave differently in training
        learner.restart()
        return learner

    @abstractmethod
    def steps_wanted(self) -> int:
        """How many more vector steps may pass before the next update. 0 when it is due."""

    @abstractmethod
    def observe(self, rollout: Rollout) -> None:
        """Take in the next steps."""

    @abstractmethod
    def update(self) -> None:
        """Train on the steps observed."""

    @abstractmethod
    def restart(self) -> None:
        """The next steps do not follow on from the last ones."""

    @abstractmethod
    def choices(self, observations: Any) -> Choices:
        """The policy in these states, without gradients."""

    @abstractmethod
    def log_probs(self, observations: Any, actions: np.ndarray) -> np.ndarray:
        """The policy's log-probabilities of these actions."""

    @abstractmethod
    def _first_layers(self) -> list[nn.Module]:
        """The layers that take the extracted features."""

    @th.no_grad()
    def scale_inputs(self) -> None:
        """Start as if each input ran up to 1. The network stays a stock one, on the raw observations."""
        space: Any = self.observation_space
        if is_float(space) and self.policy.features_extractor_class is FlattenExtractor and is_stock(self.policy):
            for layer in self._first_layers():
                layer.get_parameter("weight").div_(self.tensors(magnitudes(space).ravel()))

    def record_details(self) -> None:
        """Log what is too costly to work out at every update."""

    def tensors(self, observations: Observations) -> Any:
        if isinstance(observations, dict):
            return {key: self.tensors(array) for key, array in observations.items()}
        return th.from_numpy(observations).to(self.device)

    def _set_training(self, mode: bool) -> None:
        if self._has_modes:
            self.policy.set_training_mode(mode)

    def _follow_schedules(self) -> None:
        self.num_timesteps = self.host.num_timesteps
        self._current_progress_remaining = max(self.host._current_progress_remaining, 0.0)
        learning_rate = self.lr_schedule(self._current_progress_remaining)
        update_learning_rate(self.policy.optimizer, learning_rate)
        self._record(learning_rate=learning_rate)

    def _record(self, **values: Any) -> None:
        record = self.host.logger.record
        for name, value in values.items():
            record(f"{self.log_prefix}/{name}", value, "tensorboard" if name == "n_updates" else None)

    def _excluded_save_params(self) -> list[str]:
        """Everything that a stock algorithm lacks, so that ``save`` writes a stock file."""
        ours = ["host", "actor", "pull", "examples", "imitation_coef", "log_prefix", "_descend", "_has_modes"]
        return [*super()._excluded_save_params(), *ours]
