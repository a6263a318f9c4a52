"""The settings of each kind of learner. Most are the arguments of its stock algorithm."""

import inspect
import math
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import Schedule, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import FloatSchedule

from sb3_derl.common.checks import choice, integer, mapping, number, optional, positive, read_numbers, switch
from sb3_derl.common.settings import Config, anything, setting

#: Over this last share of a call of ``learn``, an automatic learning rate falls to this share of itself.
COOLDOWN = 0.3
LAST_RATE = 0.05
#: A value for SAC's ``ent_coef``.
RELATIVE = "auto_relative"
#: The values that switch off what DeDQN's exploiter adds to DQN.
PLAIN_DQN = {"cut_returns": False, "action_gap_coef": 0.0, "exploiter_eps": 0.0}
#: Stock arguments that belong to the whole model rather than to a learner.
MODEL_ARGUMENTS = ("policy", "env", "stats_window_size", "tensorboard_log", "verbose", "seed", "device")


_signature = cache(inspect.signature)


def stock_defaults(stock: type) -> dict[str, Any]:
    """The arguments of a stock algorithm that configure its learning."""
    parameters = _signature(stock).parameters.items()
    return {name: p.default for name, p in parameters if name not in (*MODEL_ARGUMENTS, "_init_setup_model")}


def _rate(name: str, value: float | Schedule) -> float | Schedule:
    return value if callable(value) else number(name, value, 0)


def _schedule(name: str, value: float | Schedule) -> Schedule:
    return value if isinstance(value, FloatSchedule) else FloatSchedule(_rate(name, value))


def _norm(name: str, value: float) -> float:
    return math.inf if value == math.inf else positive(name, value)


def _temperature(name: str, value: str | float) -> str | float:
    if not (isinstance(value, str) and value.startswith("auto")):
        return number(name, read_numbers(value), 0)
    if value not in ("auto", RELATIVE):
        positive(f"the start of {name}", read_numbers(value.removeprefix("auto_")))
    return value


def _entropy(name: str, value: str | float) -> str | float:
    return value if value == "auto" else number(name, read_numbers(value))


def _frequency(name: str, value: int | tuple) -> TrainFreq:
    count, unit = value if isinstance(value, list | tuple) else (value, "step")  # JSON and YAML have no tuples
    if not isinstance(unit, TrainFrequencyUnit):
        unit = TrainFrequencyUnit(choice(f"unit of {name}", unit, ["step", "episode"]))
    return TrainFreq(integer(name, count), unit)


@dataclass
class LearnerConfig(Config):
    """:param learning_rate: a number, or a function of the progress remaining, which runs from 1 to 0. ``"auto"`` is
        1e-3, and falls over the last 30% of ``learn``.
    :param gamma: the discount.
    :param policy_kwargs: the policy's arguments, merged key by key over ours.
    :param max_grad_norm: where the gradient is clipped.
    :param normalize_values: learn values in units of their recent mean and spread (PopArt), so that the size of the
        rewards does not matter. An actor-critic also takes the error that all states share into its value head's bias.
    :param use_sde: explore with gSDE, for Box actions.
    :param sde_sample_freq: the steps between two draws of gSDE's noise. -1 draws once for each rollout.
    """

    learning_rate: float | Schedule = setting(_rate)
    gamma: float = setting(number, 0, 1)
    n_steps: int = setting(integer)
    policy_kwargs: dict[str, Any] = setting(mapping, fixed=True)
    normalize_values: bool = setting(switch)

    #: What ``learning_rate="auto"`` starts at.
    usual_rate: ClassVar[float] = 1e-3
    #: Whether the rate is still ours to choose. Any number that a user gives stays as it is.
    has_automatic_rate = False

    def __setattr__(self, name: str, value: object) -> None:
        is_automatic = name == "learning_rate" and isinstance(value, str) and value == "auto"
        super().__setattr__(name, self.usual_rate if is_automatic else value)
        if name == "learning_rate":
            self.has_automatic_rate = is_automatic

    def rate(self, progress_remaining: float, call_remaining: float | None) -> float:
        """The learning rate for an update, whose round began with ``call_remaining`` of a call of ``learn`` to go."""
        rate = self.lr_schedule(max(progress_remaining, 0.0))
        if self.has_automatic_rate and call_remaining is not None:
            # Smaller steps at the end leave a policy that is as good as those before it were on average.
            rate *= min(max(call_remaining / COOLDOWN, LAST_RATE), 1)
        return rate

    @property
    def lr_schedule(self) -> Schedule:
        """The learning rate as a function. Setting either sets both."""
        return FloatSchedule(self.learning_rate)

    @lr_schedule.setter
    def lr_schedule(self, schedule: Schedule) -> None:
        self.learning_rate = schedule


@dataclass
class OnPolicyConfig(LearnerConfig):
    """:param n_steps: the steps of each environment in one rollout.
    :param gae_lambda: the trade of bias against variance in the advantages.
    :param ent_coef: the weight of the entropy in the loss.
    :param vf_coef: the weight of the value loss.
    :param normalize_advantage: standardise the advantages of each batch.
    :param rollout_buffer_class: ignored, with a warning.
    :param rollout_buffer_kwargs: ignored, with a warning.
    """

    gae_lambda: float = setting(number, 0, 1)
    ent_coef: float = setting(number)
    vf_coef: float = setting(number)
    max_grad_norm: float = setting(_norm)
    normalize_advantage: bool = setting(switch)
    use_sde: bool = setting(switch, fixed=True)
    sde_sample_freq: int = setting(integer, -1)
    rollout_buffer_class: type | None = setting(anything, fixed=True)
    rollout_buffer_kwargs: dict[str, Any] = setting(mapping, fixed=True)


@dataclass
class A2CConfig(OnPolicyConfig):
    """:param rms_prop_eps: RMSprop's epsilon. Giving one chooses RMSprop.
    :param use_rms_prop: train with RMSprop rather than Adam.
    """

    usual_rate = 7e-4
    rms_prop_eps: float | None = setting(optional(positive), fixed=True)
    use_rms_prop: bool | None = setting(optional(switch), fixed=True)


@dataclass
class PPOConfig(OnPolicyConfig):
    """:param batch_size: the steps in one gradient step.
    :param n_epochs: the passes over each rollout.
    :param clip_range: how far a probability ratio may move from 1: a number or a schedule.
    :param clip_range_vf: the same for a value, in the reward's units. ``None`` does not clip.
    :param target_kl: end an update once the policy has moved 1.5 times this far.
    """

    batch_size: int = setting(integer)
    n_epochs: int = setting(integer)
    clip_range: Schedule = setting(_schedule)
    clip_range_vf: Schedule | None = setting(optional(_schedule))
    target_kl: float | None = setting(optional(number), 0)


@dataclass
class OffPolicyConfig(LearnerConfig):
    """:param n_steps: the length of a return.
    :param buffer_size: the most steps that the replay holds.
    :param learning_starts: the steps before the first update.
    :param batch_size: the steps in one gradient step.
    :param tau: how far a target network moves toward its online one in an update.
    :param train_freq: the vector steps between updates, or a pair such as ``(1, "episode")``.
    :param gradient_steps: the gradient steps in one update. -1 takes one for each new step.
    :param replay_buffer_class: such as ``HerReplayBuffer``. It draws its own steps, so ``n_steps`` does not apply.
    :param replay_buffer_kwargs: its arguments.
    :param optimize_memory_usage: ignored, with a warning.
    """

    buffer_size: int = setting(integer, fixed=True)
    learning_starts: int = setting(integer, 0)
    batch_size: int = setting(integer)
    tau: float = setting(number, 0, 1)
    train_freq: TrainFreq = setting(_frequency)
    gradient_steps: int = setting(integer, -1)
    target_update_interval: int = setting(integer)
    replay_buffer_class: type[ReplayBuffer] | None = setting(anything, fixed=True)
    replay_buffer_kwargs: dict[str, Any] = setting(mapping, fixed=True)
    optimize_memory_usage: bool = setting(switch, fixed=True)


@dataclass
class DQNConfig(OffPolicyConfig):
    """:param target_update_interval: the steps between two updates of the target network.
    :param exploration_fraction: ignored, with a warning, except in the ``explorer_kwargs`` of a DQN explorer.
    :param exploration_initial_eps: the same.
    :param exploration_final_eps: the same.
    :param double_q: let the online network choose the action that the target network values.
    :param prioritized_replay: replay steps in proportion to their last error (Schaul et al., 2016).
    :param huber_loss: SB3's loss. If false, the squared error.
    :param cut_returns: end a return before an action that was not the exploiter's own greedy one (Watkins, 1989), so
        that what others did next is not held against an action.
    :param action_gap_coef: the network learns the gaps between actions ``1 / (1 - action_gap_coef)`` times as wide as
        they are, which keeps small ones clear of its errors. Its last layer narrows them, so Q-values stay true.
    :param exploiter_eps: the exploiter's chance of a random action, while it acts in training.
    """

    max_grad_norm: float = setting(_norm)
    exploration_fraction: float = setting(number, 0, fixed=True)
    exploration_initial_eps: float = setting(number, 0, 1, fixed=True)
    exploration_final_eps: float = setting(number, 0, 1, fixed=True)
    double_q: bool = setting(switch)
    prioritized_replay: bool = setting(switch, fixed=True)
    huber_loss: bool = setting(switch)
    cut_returns: bool = setting(switch)
    action_gap_coef: float = setting(number, 0, 0.99)
    exploiter_eps: float = setting(number, 0, 1)


@dataclass
class SACConfig(OffPolicyConfig):
    """:param target_update_interval: the gradient steps between two updates of the target critics.
    :param action_noise: added to every action that either learner takes, on the scale from -1 to 1.
    :param ent_coef: the temperature: a number, ``"auto"`` to learn it, or ``"auto_0.1"`` to start from 0.1.
        ``"auto_relative"`` learns it in units of the values' spread, with no entropy in the critics' targets.
    :param target_entropy: what a learned temperature aims at. ``"auto"`` is minus the size of an action.
    :param use_sde_at_warmup: ignored, with a warning: the explorer acts from the first step.
    :param policy_delay: the critics' gradient steps for each of the actor and the temperature. SAC's is 1.
    """

    policy_delay: int = setting(integer)
    action_noise: ActionNoise | None = setting(anything)
    ent_coef: str | float = setting(_temperature)
    target_entropy: str | float = setting(_entropy)
    use_sde: bool = setting(switch, fixed=True)
    sde_sample_freq: int = setting(integer, -1)
    use_sde_at_warmup: bool = setting(switch, fixed=True)
