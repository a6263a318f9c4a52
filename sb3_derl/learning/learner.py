"""A learner holds a stock SB3 algorithm, and trains that algorithm's policy on steps that it did not collect itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import update_learning_rate

from sb3_derl.common.checks import check_arguments
from sb3_derl.common.fast import one_blas_thread
from sb3_derl.common.fast.adam import GradientStep
from sb3_derl.common.limit import Limit
from sb3_derl.common.masks import split_masks
from sb3_derl.common.randomness import LOCK, Randomness
from sb3_derl.data.rollout import Rollout, Sequences
from sb3_derl.data.transitions import Transitions, chosen_steps
from sb3_derl.learning.config import LearnerConfig, stock_defaults
from sb3_derl.learning.distributions import kl
from sb3_derl.learning.networks.base import Inputs, Network

ConfigT = TypeVar("ConfigT", bound=LearnerConfig)
NetworkT = TypeVar("NetworkT", bound=Network)
#: Below this learning rate a policy counts as frozen, and its scales stay as they are.
_LEAST_RATE = 1e-7


class Task(NamedTuple):
    """What a stock algorithm is built for."""

    observation_space: spaces.Space
    action_space: spaces.Space
    n_envs: int
    device: th.device
    scales_inputs: bool = False


@dataclass
class LossTerm(ABC):
    """An addition to a learner's loss, logged as ``name``. Its weight is the setting ``coef_name`` of ``config``."""

    config: Any
    coef_name: str
    name: ClassVar[str]

    @abstractmethod
    def __call__(self, learner: "Learner", sequences: Sequences, inputs: Inputs) -> th.Tensor | None:
        """The term for a batch, which ``inputs`` has as tensors. ``None`` adds nothing."""


class Learner(ABC, Generic[ConfigT, NetworkT]):
    """:param config: its settings.
    :param algorithm: the stock algorithm, which owns the policy and its optimizers.
    :param network: runs that policy.
    :param random: the model's random numbers.
    """

    #: The stock algorithm's class, the class that its policies derive from, and that of the settings.
    stock: ClassVar[type[BaseAlgorithm]]
    policy_base: ClassVar[type[BasePolicy]]
    config_class: ClassVar[type[LearnerConfig]]
    is_on_policy: ClassVar[bool] = False

    def __init__(self, config: ConfigT, algorithm: BaseAlgorithm, network: NetworkT, random: Randomness) -> None:
        self.config = config
        self.algorithm: Any = algorithm
        self.network = network
        self.policy = network.policy
        self.random = random
        #: What the model adds to the loss.
        self.terms: list[LossTerm] = []
        #: How firmly a guide holds its policy, from 0 to 1.
        self.guide_weight = 0.0
        #: Takes gradient steps of its own after an update.
        self.teacher: Callable[[Learner], None] | None = None
        #: The latest losses, by their names in the log.
        self.losses: dict[str, th.Tensor | float] = {}
        self.reward_limit = Limit()
        self.n_updates = 0
        self.num_timesteps = 0
        self.progress_remaining = 1.0
        self.logger = Logger(None, [])
        self._gradient_steps: dict[th.optim.Optimizer, GradientStep] = {}
        self._as_built = {name: vars(algorithm)[name] for name in ("policy_kwargs", "seed", "device")}
        self.restart()

    @classmethod
    def build_algorithm(cls, config: ConfigT, policy: str | type[BasePolicy], task: Task) -> BaseAlgorithm:
        """The stock algorithm with its policy, and with no environment."""
        if not isinstance(policy, str) and not (isinstance(policy, type) and issubclass(policy, cls.policy_base)):
            raise ValueError(f"policy must be a name, or a subclass of {cls.policy_base.__name__}, not {policy}")
        stock: Any = cls.stock_for(policy)
        arguments = {**cls.stock_arguments(config), **cls.set_up_arguments(task)}
        arguments = {name: value for name, value in arguments.items() if name in stock_defaults(stock)}
        algorithm = stock(policy, None, device=task.device, _init_setup_model=False, **arguments)
        check_arguments("policy_kwargs key", algorithm.policy_kwargs, algorithm.policy_class)
        algorithm.observation_space = task.observation_space
        algorithm.action_space = task.action_space
        algorithm.n_envs = task.n_envs
        algorithm._setup_model()  # with no seed, which would reseed the global generators
        return algorithm

    @classmethod
    def stock_for(cls, policy: str | type[BasePolicy]) -> type[BaseAlgorithm]:
        return cls.stock

    @classmethod
    def stock_arguments(cls, config: ConfigT) -> dict[str, Any]:
        """The settings, as the stock algorithm takes them."""
        arguments = {name: vars(config)[name] for name in stock_defaults(cls.stock)}
        return {**arguments, "policy_kwargs": dict(config.policy_kwargs)}

    @classmethod
    def set_up_arguments(cls, task: Task) -> dict[str, Any]:
        """Arguments that differ while the stock algorithm is set up, so that its own buffer takes no memory."""
        return {}

    @classmethod
    @abstractmethod
    def network_class(cls, policy: BasePolicy) -> type[Network]:
        """What runs this policy."""

    @abstractmethod
    def steps_wanted(self) -> int:
        """How many more vector steps may pass before the next update. 0 when it is due."""

    @abstractmethod
    def update(self) -> None:
        """Train on what was observed."""

    @abstractmethod
    def state_values(self, sequences: Sequences) -> np.ndarray:
        """The task return that it expects from each state."""

    @abstractmethod
    def imitation_loss(
        self, sequences: Sequences, actions: np.ndarray, returns: np.ndarray, advantages: np.ndarray
    ) -> th.Tensor:
        """A loss that makes it take ``actions`` as far as their ``returns`` beat its own values.

        :param advantages: by how much they do, in units of the values' scale.
        """

    def keeping_its_noise(self) -> AbstractContextManager:
        """Within this, imitation cannot narrow the policy so far that its own updates would try nothing else."""
        return nullcontext()

    def cloning_loss(self, inputs: Inputs, actions: th.Tensor) -> th.Tensor:
        """``-E[log pi(a|s)]``."""
        return -self.network.log_probs(inputs, actions).mean()

    def guide_loss(self, guide: NetworkT, sequences: Sequences, inputs: Inputs) -> th.Tensor:
        """``E[KL(guide || pi)]``."""
        with th.no_grad():
            guides = guide.distribution(guide.inputs(sequences))
        return kl(guides, self.network.distribution(inputs)).mean()

    def begin_cloning(self, returns: np.ndarray) -> None:
        """The policy is about to be fitted to steps that were counted, and have these discounted returns."""
        self.update_scales()

    def end_cloning(self) -> None:
        """The scales take the new weights for a script's, which keep their function while the statistics settle."""
        self.update_scales()
        self.network.prepare()

    def restart(self) -> None:
        """Start on the steps for the next update anew."""
        self.steps_observed = 0

    def cut(self) -> None:
        """Keep the steps so far, though the next ones do not follow on from them."""

    def observe(self, rollout: Rollout) -> None:
        """Take in the next steps."""
        self.steps_observed += len(rollout.log_probs)
        if not rollout.is_left_out.all():
            self.count(chosen_steps(rollout.steps, ~rollout.is_left_out))

    def count(self, steps: Transitions) -> None:
        """Take steps into the running scales."""
        self.network.pictures.observe(split_masks(steps.observations)[0])
        if self.network.input_scaling:
            self.network.input_scaling.observe(steps)
        self.reward_limit.observe(steps.rewards)

    def limited(self, rewards: np.ndarray) -> np.ndarray:
        """Without any odd reward, which would set the values' scale for a long time."""
        return self.reward_limit.clip(rewards) if self.config.normalize_values else rewards

    def begin_rollout(self) -> None:
        """The model is about to collect for the next update."""

    def end_rollout(self) -> None:
        """The update is due."""

    @property
    def is_watched(self) -> bool:
        """Whether a script holds its rollout, and so wants each step as soon as it is taken."""
        return False

    def take_due(self) -> dict[str, int] | None:
        """The arguments of :meth:`train` for the update that is due, or ``None`` if there is nothing to train on."""
        self.update_scales()
        return {}

    def skip(self) -> None:
        """Let the update that is due go."""
        self.update_scales()
        self.restart()

    def train(self, **arguments: int) -> None:
        """Run :meth:`update` with the model's own random numbers, and log its losses."""
        if th.is_inference_mode_enabled():
            raise ValueError("Nothing can be learned under torch.inference_mode()")
        threads = one_blas_thread() if self.network.takes_the_shortcut else nullcontext()
        # Ctrl-C inside `no_grad` can leave torch's gradients off for good.
        with self.random, th.enable_grad(), threads:
            self.network.prepare()
            try:
                self.update(**arguments)
                if self.teacher:
                    self.teacher(self)
            finally:
                self.network.set_training(False)
                if self.network.input_scaling:
                    self.network.input_scaling.remember_weights()
        if self.losses:
            self.record(n_updates=self.n_updates)
            self.record(
                **{name: loss if isinstance(loss, float) else loss.item() for name, loss in self.losses.items()}
            )
            self.losses = {}

    def descend(self, optimizer: th.optim.Optimizer, loss: th.Tensor, max_grad_norm: float = np.inf) -> None:
        """One clipped gradient step."""
        if optimizer not in self._gradient_steps:
            self._gradient_steps[optimizer] = GradientStep(self.network.scaled_layers())
        self._gradient_steps[optimizer](optimizer, loss, max_grad_norm)

    def with_terms(self, loss: th.Tensor, sequences: Sequences, inputs: Inputs) -> th.Tensor:
        """``loss`` plus the model's terms, such as a divergence."""
        for term in self.terms:
            coef = getattr(term.config, term.coef_name)
            if coef and (value := term(self, sequences, inputs)) is not None:
                self.losses[term.name] = value
                loss = loss + coef * value
        return loss

    @property
    def learning_rate(self) -> float:
        return self.config.lr_schedule(self.progress_remaining)

    @property
    def max_grad_norm(self) -> float:
        return getattr(self.config, "max_grad_norm", np.inf)

    def optimizers(self) -> list[th.optim.Optimizer]:
        return [self.policy.optimizer]

    def update_learning_rate(self) -> None:
        for optimizer in self.optimizers():
            update_learning_rate(optimizer, self.learning_rate)
        self.record(learning_rate=self.learning_rate)

    def update_scales(self) -> None:
        is_learning = self.learning_rate >= _LEAST_RATE
        with LOCK:
            self.network.pictures.update(is_learning)
            if self.network.input_scaling:
                self.network.input_scaling.update(is_learning)

    @property
    def normalizes_values(self) -> bool:
        return self.config.normalize_values and bool(self.network.popart.heads) and self.learning_rate >= _LEAST_RATE

    def follow(self, num_timesteps: int, progress_remaining: float, logger: Logger) -> None:
        """Catch up with the model's clock."""
        self.num_timesteps = num_timesteps
        self.progress_remaining = max(progress_remaining, 0.0)
        self.logger = logger

    def show_state(self) -> None:
        """Put the counters where a script looks for them: on the stock algorithm."""
        counters = {"_n_updates": self.n_updates, "_current_progress_remaining": self.progress_remaining}
        vars(self.algorithm).update(counters, num_timesteps=self.num_timesteps, _logger=self.logger)

    def show_buffer(self) -> None:
        """Put any replay buffer on the stock algorithm too."""

    def inspect(self) -> None:
        """Take the policy as it now is: a script may have changed it."""
        if self.algorithm.policy is not self.policy:
            raise ValueError("policy cannot be replaced or compiled. To start from a stock model, use from_stock.")
        for name, value in self._as_built.items():
            if vars(self.algorithm)[name] is not value:
                vars(self.algorithm)[name] = value
                raise ValueError(f"{name} cannot change on a model that is built. Pass it to the constructor.")
        held = [p for optimizer in self.optimizers()[:2] for group in optimizer.param_groups for p in group["params"]]
        if not set(self.policy.parameters()).issuperset(held):
            raise ValueError(
                "Parameters of the policy were replaced, and its optimizer still holds the old ones. Copy weights in "
                "with load_state_dict, or give the policy a new optimizer too."
            )
        self.network.inspect()

    @property
    def acts_squashed(self) -> bool:
        """Whether its actions run from -1 to 1, rather than in the environment's units."""
        return False

    def renew_noise(self, step: int) -> None:
        """Draw gSDE's noise anew if that is due, ``step`` steps after the last that it observed."""
        step += self.steps_observed
        every = self.algorithm.sde_sample_freq
        if step == 0 or (every > 0 and step % every == 0):
            with self.random:
                self.policy.reset_noise(self.algorithm.n_envs)

    def record(self, **values: float) -> None:
        prefix = "explorer" if self.network.role == "explorer" else "train"
        for name, value in values.items():
            self.logger.record(f"{prefix}/{name}", value, "tensorboard" if name == "n_updates" else None)

    def record_details(self) -> None:
        """Log what is too costly to work out at every update."""

    def torch_parts(self) -> dict[str, Any]:
        """The modules and optimizers whose ``state_dict`` is saved, by their names in the stock algorithm's file."""
        return {"policy": self.policy, "policy.optimizer": self.policy.optimizer}

    def state_dict(self) -> dict[str, Any]:
        """Everything else that is saved, as plain data."""
        scales = {"network": self.network.state_dict(), "reward_limit": self.reward_limit.state_dict()}
        return {"num_timesteps": self.num_timesteps, "_n_updates": self.n_updates, **scales}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.num_timesteps = state["num_timesteps"]
        self.n_updates = state["_n_updates"]
        self.network.load_state_dict(state["network"])
        self.reward_limit.load_state_dict(state["reward_limit"])
        if self.algorithm.use_sde:
            with self.random:
                self.policy.reset_noise()

    def exported_arguments(self) -> dict[str, Any]:
        """The arguments of a stock algorithm that could go on training this policy."""
        return self.stock_arguments(self.config)

    def exported_attributes(self) -> dict[str, Any]:
        """What that algorithm's ``save`` reads, beside its arguments."""
        shared = {name: vars(self.algorithm)[name] for name in ("observation_space", "action_space", "n_envs")}
        return {**shared, "policy": self.policy, "num_timesteps": self.num_timesteps, "_n_updates": self.n_updates}
