"""What makes a stock SB3 algorithm learn from steps that it did not collect itself."""

import copy
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, MutableMapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import update_learning_rate
from torch import nn

from sb3_derl.common.arrays import Observations, as_tensors, flatten
from sb3_derl.common.checks import check_arguments
from sb3_derl.common.encoding import FlatInputs
from sb3_derl.common.fast.adam import GradientStep
from sb3_derl.common.masks import split_masks, with_masks
from sb3_derl.common.randomness import Randomness
from sb3_derl.common.settings import Setting
from sb3_derl.common.spaces import is_float, magnitudes
from sb3_derl.common.storage import File, atomic_write
from sb3_derl.data.best_episodes import Examples
from sb3_derl.data.transitions import Transitions
from sb3_derl.learning.distributions import Choices
from sb3_derl.learning.networks import Network
from sb3_derl.learning.scaling import InputScaling, ValueScaling
from sb3_derl.learning.settings import LearnerSettings, stock_defaults

_PLAIN_LAYERS = (nn.Linear, nn.GroupNorm, nn.Conv2d, nn.ReLU, nn.Tanh, nn.Flatten, nn.Sequential, nn.ModuleDict)
_COUNTERS = ("num_timesteps", "_n_updates", "_n_calls")


@dataclass(frozen=True)
class Rollout:
    """Steps for a learner.

    :param steps: with its own rewards, and the actions as they were drawn.
    :param log_probs: what whoever chose each action gave it.
    :param correction: the name of the correction for steps that another policy took.
    :param latest: where the environments stand after these steps.
    """

    steps: Transitions
    log_probs: np.ndarray
    correction: str | None = None
    latest: Observations = None


@dataclass
class LossTerm(ABC):
    """A part of a loss, weighted by what ``coef`` gives at the time, and logged as ``name``."""

    coef: Callable[[], float]
    name: ClassVar[str]

    @abstractmethod
    def __call__(self, learner: "Learner", observations: Observations, inputs: Any) -> th.Tensor | None:
        """The term for a batch's observations, which ``inputs`` has as tensors. ``None`` adds nothing."""


def is_stock(policy: nn.Module) -> bool:
    """Whether a policy is made of SB3's own modules and plain layers."""
    return all(
        type(module) in _PLAIN_LAYERS or type(module).__module__.startswith("stable_baselines3.")
        for module in policy.modules()
    )


def _are_free(layers: list[Any]) -> bool:
    return bool(layers) and all(
        type(x) is nn.Linear and x.weight.requires_grad and x.bias.requires_grad for x in layers
    )


class Learner(LearnerSettings, BaseAlgorithm, ABC):
    """Comes before a stock algorithm in a subclass's bases.

    Its settings are ``model``'s own. An explorer's are in ``model.explorer_kwargs``, and it inherits the rest.
    """

    #: The stock algorithm, and the class that its policies derive from.
    stock: ClassVar[type[BaseAlgorithm]]
    policy_base: ClassVar[type[BasePolicy]]
    network: Network
    _scratch: dict[str, Any] | None = None

    def __init__(self, model: Any, policy: Any, random: Randomness, is_explorer: bool = False) -> None:
        is_usable = isinstance(policy, type) and issubclass(policy, self.policy_base)
        if not (isinstance(policy, str) or (is_usable and not hasattr(policy, "_process_sequence"))):
            base = self.policy_base.__name__
            raise ValueError(f"policy must be a name, or a subclass of {base} that is not recurrent, not {policy}")
        self._model, self._is_explorer = model, is_explorer
        arguments = self._stock_arguments()
        self._scratch = {}  # SB3's set-up rewrites some settings, which it does here
        super().__init__(policy, None, device=model.device, _init_setup_model=False, **arguments)  # type: ignore[call-arg]
        check_arguments("policy_kwargs key", self.policy_kwargs, self.policy_class)
        self.observation_space, self.action_space, self.n_envs = (
            model.observation_space,
            model.action_space,
            model.n_envs,
        )
        self._setup_model()  # with no seed, which would reseed the global generators
        self.random, self.terms = random, list[LossTerm]()
        self._descend = GradientStep()
        self._losses: dict[str, Any] = {}
        self._input_scaling, self._value_scaling = InputScaling(self.observation_space), ValueScaling()
        self.inspect()
        if self._scales_inputs:
            self._input_scaling.begin(self.network.first_layers())
        self.restart()
        self._scratch = None

    @property
    def settings_home(self) -> MutableMapping[str, Any]:
        if self._scratch is not None:
            return self._scratch
        return ChainMap(self._model.explorer_kwargs, vars(self._model)) if self._is_explorer else vars(self._model)

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_" and self._scratch is None and not hasattr(type(self), name):
            if name == "policy" or isinstance(getattr(type(self._model), name, None), Setting):
                raise ValueError(f"{name} cannot be set on a learner. Set it on the model.")
        super().__setattr__(name, value)

    def _stock_arguments(self) -> dict[str, Any]:
        """The stock algorithm's arguments for a learner like this one."""
        arguments = {name: self.settings_home.get(name, value) for name, value in stock_defaults(self.stock).items()}
        return {**arguments, "policy_kwargs": copy.copy(arguments["policy_kwargs"])}

    def _setup_lr_schedule(self) -> None:
        """``lr_schedule`` always follows ``learning_rate``."""

    def inspect(self) -> None:
        """Take the policy as it now is: a script may have changed it."""
        self._has_modes = not is_stock(self.policy)  # dropout and the like behave differently in training
        present = set(self.policy.parameters())
        held = (p for optimizer in self._optimizers()[:2] for group in optimizer.param_groups for p in group["params"])
        if not present.issuperset(held):
            raise ValueError(
                "Parameters of the policy were replaced, and its optimizer still holds the old ones. Copy weights in "
                "with load_state_dict, or give the policy a new optimizer too."
            )
        self.network = self._make_network()
        # A custom policy may use its layers in any way, and a frozen layer must stay exactly as it is.
        is_known = type(self.policy).__module__.startswith("stable_baselines3.")
        first, last = (self.network.first_layers(), self.network.value_heads()) if is_known else ([], [])
        self._scales_inputs = self._model.scale_inputs == "auto" and _are_free(first) and FlatInputs.fits(self.policy)
        self._may_scale_values = _are_free(last)

    @abstractmethod
    def _make_network(self) -> Network: ...

    def restart(self) -> None:
        """The next steps do not follow on from the last ones."""
        self._steps = 0

    @abstractmethod
    def steps_wanted(self) -> int:
        """How many more vector steps may pass before the next update. 0 when it is due."""

    def observe(self, rollout: Rollout) -> None:
        """Take in the next steps."""
        self._steps += len(rollout.log_probs)
        if self._scales_inputs:
            self._input_scaling.observe(flatten(split_masks(rollout.steps.observations)[0]), rollout.log_probs.size)

    @abstractmethod
    def _update(self) -> None:
        """Train on the steps observed."""

    @abstractmethod
    def imitation_loss(self, examples: Examples) -> th.Tensor: ...

    #: Whether a script holds its rollout, and so wants each step as soon as it is taken.
    is_watched = False

    def begin_rollout(self) -> None:
        """The model is about to collect for the next update."""

    def end_rollout(self) -> None:
        """The update is due."""

    def follow(self, num_timesteps: int, progress_remaining: float, logger: Logger) -> None:
        """Catch up with the model's clock."""
        self.num_timesteps, self._current_progress_remaining = num_timesteps, max(progress_remaining, 0.0)
        self.set_logger(logger)

    def skip(self) -> None:
        """Let the update that is due go."""
        self.restart()

    def update(self) -> None:
        learning_rate = self.lr_schedule(self._current_progress_remaining)
        for optimizer in self._optimizers():
            update_learning_rate(optimizer, learning_rate)
        self._set_training(False)
        with self.random, ExitStack() as stack:
            if self._scales_inputs:
                stack.enter_context(self._input_scaling.entered(self.network.first_layers()))
            if self._scales_values:
                self.network.unit = stack.enter_context(self._value_scaling.entered(self.network.value_heads()))
                stack.callback(setattr, self.network, "unit", 1.0)
            self._update()
        self._set_training(False)
        if self._losses:
            self._record(learning_rate=learning_rate, n_updates=self._n_updates)
            self._record(**{name: loss.item() for name, loss in self._losses.items()})
            self._losses = {}

    @property
    def _scales_values(self) -> bool:
        return self.normalize_values and self._may_scale_values

    def _observe_targets(self, targets: np.ndarray) -> None:
        if self.normalize_values:
            self._value_scaling.observe(targets)

    def _optimizers(self) -> list[th.optim.Optimizer]:
        return [self.policy.optimizer]

    def _with_terms(self, loss: th.Tensor, observations: Observations, inputs: Any) -> th.Tensor:
        for term in self.terms:
            coef = term.coef()
            if coef and (value := term(self, observations, inputs)) is not None:
                self._losses[term.name] = value
                loss = loss + coef * value
        return loss

    @property
    def acts_squashed(self) -> bool:
        """Whether its actions run from -1 to 1, rather than in the environment's units."""
        return self.policy.squash_output and isinstance(self, OnPolicyAlgorithm)

    def renew_noise(self, step: int) -> None:
        """Draw gSDE's noise anew if that is due, ``step`` steps after the last that it observed."""
        step += self._steps
        if step == 0 or (self.sde_sample_freq > 0 and step % self.sde_sample_freq == 0):
            with self.random:
                self.policy.reset_noise(self.n_envs)  # type: ignore[operator]

    def inputs(self, observations: Observations) -> Any:
        observations, masks = split_masks(observations)
        return self.network.inputs(with_masks(self._input_scaling(observations), masks))

    def choices(self, inputs: Any) -> Choices:
        """The policy in these states."""
        return self.network.choices(inputs)

    def tensor(self, array: np.ndarray) -> th.Tensor:
        return as_tensors(array, self.device)

    def action_tensor(self, actions: np.ndarray) -> th.Tensor:
        return self.tensor(actions.astype(np.int64 if isinstance(self.action_space, spaces.Discrete) else np.float32))

    @th.no_grad()
    def scale_first_layers(self) -> None:
        """Start as if each input ran up to 1. The network stays a stock one, on the raw observations."""
        space: Any = self.observation_space
        if is_float(space) and self.policy.features_extractor_class is FlattenExtractor and is_stock(self.policy):
            for layer in self.network.first_layers():
                layer.weight[:, : spaces.flatdim(space)].div_(self.tensor(magnitudes(space).ravel()))

    def record_details(self) -> None:
        """Log what is too costly to work out at every update."""

    def _set_training(self, mode: bool) -> None:
        if self._has_modes:
            self.policy.set_training_mode(mode)

    def _record(self, **values: Any) -> None:
        prefix = "explorer" if self._is_explorer else "train"
        for name, value in values.items():
            self.logger.record(f"{prefix}/{name}", value, "tensorboard" if name == "n_updates" else None)

    @property
    def n_updates(self) -> int:
        return self._n_updates

    def tensor_names(self) -> list[str]:
        """The attributes whose ``state_dict`` is saved."""
        return self._get_torch_save_params()[0]

    def state_dict(self) -> dict[str, Any]:
        """Everything else that is saved, as plain data."""
        counters = {name: getattr(self, name) for name in _COUNTERS if hasattr(self, name)}
        return {**counters, "inputs": self._input_scaling.state_dict(), "values": self._value_scaling.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in _COUNTERS if name in state})
        if "inputs" in state:
            self._input_scaling.load_state_dict(state["inputs"])
            self._value_scaling.load_state_dict(state["values"])
        if self.use_sde:
            with self.random:
                self.policy.reset_noise()  # type: ignore[operator]

    def save(self, path: File, exclude: Any = None, include: Any = None) -> None:
        """Write a file of the stock algorithm."""
        model = self._model
        shared = {name: getattr(model, name) for name in ("stats_window_size", "verbose", "device")}
        stock: Any = self.stock(
            self.policy_class, None, **shared, **self._exported_arguments(), _init_setup_model=False
        )  # type: ignore[call-arg]
        vars(stock).update(self._exported_attributes())
        with atomic_write(path, ".zip") as file:
            stock.save(file, exclude, include)

    def _exported_attributes(self) -> dict[str, Any]:
        names = ("observation_space", "action_space", "n_envs", "policy", *_COUNTERS)
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def _exported_arguments(self) -> dict[str, Any]:
        return self._stock_arguments()
