"""The settings of the bonus, and of how an explorer and an exploiter work together."""

from dataclasses import dataclass
from typing import Any

from stable_baselines3.common.type_aliases import Schedule

from sb3_derl.common.checks import choice, integer, mapping, number, optional, or_auto, switch
from sb3_derl.common.returns import CORRECTIONS
from sb3_derl.common.settings import Config, anything, setting
from sb3_derl.rewards.registry import RewardChoice, checked_reward, is_no_reward
from sb3_derl.rewards.runner import weight


def _reward(name: str, value: object) -> RewardChoice | None:
    return None if is_no_reward(value) else checked_reward(value)


def _divergence(name: str, value: str | None) -> str:
    return choice(name, "kl" if value is None else value, ("kl", "mmd"))


def _explorer(name: str, value: str | type) -> str:
    is_stock = isinstance(value, type) and value.__module__.startswith("stable_baselines3.")
    return choice(name, value.__name__ if isinstance(value, type) and is_stock else value, (*EXPLORER_NAMES, "auto"))


def _scaling(name: str, value: object) -> bool | str:
    if value and str(value).lower() != "auto":
        raise ValueError(f'{name} must be "auto" or false, not {value!r}')
    return "auto" if value else False


EXPLORER_NAMES = ("a2c", "ppo", "dqn", "sac")


@dataclass
class ModelConfig(Config):
    """:param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"``, or a class.
    :param env: an environment, a VecEnv, or a registered id.
    :param stats_window_size: the episodes that ``rollout/*`` averages over.
    :param tensorboard_log: the folder for TensorBoard's logs.
    :param verbose: 1 prints the logs.
    :param seed: seeds the model and its environments.
    :param device: ``"cpu"``, ``"cuda"`` or ``"auto"``.
    :param _init_setup_model: whether to build the networks now.
    :param intrinsic_reward: a registered name, an ``IntrinsicReward`` subclass, ``"auto"``, or ``None``.
    :param intrinsic_reward_kwargs: the reward's settings.
    """

    stats_window_size: int = setting(integer, fixed=True)
    tensorboard_log: str | None = setting(anything)
    verbose: int = setting(anything)
    seed: int | None = setting(anything, fixed=True)
    intrinsic_reward: RewardChoice | None = setting(_reward, fixed=True)
    intrinsic_reward_kwargs: dict[str, Any] = setting(mapping, fixed=True)

    @property
    def scales_inputs(self) -> bool:
        return False


@dataclass
class DecouplingConfig(ModelConfig):
    """:param intrinsic_coef: the explorer's weight for the bonus: a number or a schedule. ``"auto"`` centres the bonus,
        and sizes it to the task's returns if the explorer gets those too.
    :param extrinsic_coef: the explorer's weight for the task reward. 0 gives pure curiosity. ``"auto"`` is 0 beside an
        automatic bonus, unless the exploiter never acts, and otherwise 1.
    :param explorer_class: ``A2C``, ``PPO``, ``DQN`` or ``SAC``, or that name. ``"auto"`` is SAC for DeSAC and otherwise
        PPO.
    :param explorer_kwargs: the explorer's SB3 arguments and ``policy``, merged key by key over its defaults.
    :param divergence: ``"kl"`` or ``"mmd"``, for the next two.
    :param explorer_divergence_coef: the weight that regularises the explorer's policy toward the exploiter's.
    :param exploiter_divergence_coef: the weight that regularises the exploiter's policy toward the explorer's.
    :param exploiter_share: the share of episodes in which the exploiter acts. This and the next two are by
        default the scheduler's to choose. With a number here, the explorer's behaviours get equal shares.
    :param frontier_share: the share of the explorer's episodes in which the frontier acts.
    :param repeat_prob: in half of the episodes, the chance at each step of starting a temporally extended action: a
        random one, held for up to 100 steps.
    :param imitation_coef: the weight of the exploiter's self-imitation of the best episodes.
    :param use_masking: obey the environment's ``action_masks()``, as sb3-contrib's MaskablePPO does.
    :param noise_correlation: for Box actions, that of a Gaussian policy's noise from one step to the next.
    :param scale_inputs: ``"auto"`` standardises the inputs by running statistics. ``False`` leaves them as they are.
    """

    intrinsic_coef: float | Schedule | str = setting(or_auto(weight))
    extrinsic_coef: float | Schedule | str = setting(or_auto(weight))
    explorer_class: str = setting(_explorer, fixed=True)
    explorer_kwargs: dict[str, Any] = setting(mapping, fixed=True)
    divergence: str = setting(_divergence)
    explorer_divergence_coef: float = setting(number, 0)
    exploiter_divergence_coef: float = setting(number, 0)
    exploiter_share: float | str = setting(or_auto(number), 0, 1)
    frontier_share: float | str = setting(or_auto(number), 0, 1)
    repeat_prob: float | str = setting(or_auto(number), 0, 1)
    imitation_coef: float = setting(number, 0)
    noise_correlation: float = setting(number, 0, 1)
    scale_inputs: bool | str = setting(_scaling, fixed=True)
    use_masking: bool = setting(switch, fixed=True)
    correction: str | None = setting(optional(choice), (*CORRECTIONS, "auto"))

    @property
    def scales_inputs(self) -> bool:
        return bool(self.scale_inputs)

    @property
    def is_pure_curiosity(self) -> bool:
        """With both weights automatic the explorer ignores the task, so that no small reward can trap it.

        That needs an exploiter that acts too, or nobody would go where the task pays.
        """
        is_automatic = self.intrinsic_coef == self.extrinsic_coef == "auto"
        return is_automatic and self.intrinsic_reward is not None and self.exploiter_share != 0
