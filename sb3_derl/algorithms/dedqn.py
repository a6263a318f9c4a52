"""Decoupled DQN."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_derl.algorithms.policies import NORMED_RELU, extractor_defaults
from sb3_derl.algorithms.replaying import ReplayingAlgorithm
from sb3_derl.common.settings import names_mistakes
from sb3_derl.learning.dqn import DQNLearner
from sb3_derl.rewards.registry import RewardChoice

_N_STEPS, _UNCUT_N_STEPS = 20, 5
_ACTION_GAP_COEF = 0.8
_TRAIN_FREQ = 5
_BLOCK = 4  # updates that are made together, which takes less time
_TAU = 0.4
_TARGET_UPDATE_INTERVAL = 200


class DeDQN(ReplayingAlgorithm):
    """A DQN exploiter learns from a replay of the explorer's steps.

    :param tau: how far the target network moves toward the online one in an update. ``"auto"`` is 0.4, or 1, as in
        DQN, if you give ``target_update_interval``.
    :param train_freq: the vector steps between updates, or a pair such as ``(1, "episode")``. ``"auto"`` is 20, or 5 if
        you give ``gradient_steps``.
    :param gradient_steps: the gradient steps in one update. -1 takes one for each new step. ``"auto"`` is 4, or 1, as
        in DQN, if you give ``train_freq``.
    :param target_update_interval: the steps between two updates of the target network. ``"auto"`` is 200.
    :param n_steps: the length of a return. ``"auto"`` is 20, or 5 with ``cut_returns=False``. A number gives DQN's own
        targets: it turns ``cut_returns="auto"`` from true to false, and ``action_gap_coef="auto"`` from 0.8 to 0. A
        ``replay_buffer_class`` does the second too.
    """

    policy_aliases = DQN.policy_aliases
    main_class = DQNLearner

    @names_mistakes
    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | str = "auto",
        buffer_size: int = 100_000,
        learning_starts: int = 100,
        batch_size: int = 128,
        tau: float | str = "auto",
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] | str = "auto",
        gradient_steps: int | str = "auto",
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | str = "auto",
        target_update_interval: int | str = "auto",
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        max_grad_norm: float = 10,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        double_q: bool = True,
        prioritized_replay: bool = False,
        huber_loss: bool = False,
        cut_returns: bool | str = "auto",
        action_gap_coef: float | str = "auto",
        exploiter_eps: float = 0.05,
        intrinsic_reward: RewardChoice | None = "auto",
        intrinsic_reward_kwargs: dict[str, Any] | None = None,
        intrinsic_coef: float | Schedule | str = "auto",
        extrinsic_coef: float | Schedule | str = "auto",
        explorer_class: str | type = "auto",
        explorer_kwargs: dict[str, Any] | None = None,
        divergence: str = "kl",
        explorer_divergence_coef: float = 0.0,
        exploiter_divergence_coef: float = 0.0,
        exploiter_share: float | str = "auto",
        frontier_share: float | str = "auto",
        repeat_prob: float | str = "auto",
        imitation_coef: float = 1.0,
        use_masking: bool = False,
        noise_correlation: float = 0.0,
        normalize_values: bool = True,
        scale_inputs: bool | str = "auto",
    ) -> None:
        block = _BLOCK if train_freq == gradient_steps == "auto" else 1
        if train_freq == "auto":
            train_freq = block * _TRAIN_FREQ
        if gradient_steps == "auto":
            gradient_steps = block
        if tau == "auto":
            tau = _TAU if target_update_interval == "auto" else 1.0
        if target_update_interval == "auto":
            target_update_interval = _TARGET_UPDATE_INTERVAL
        if cut_returns == "auto":
            cut_returns = n_steps == "auto"
        if action_gap_coef == "auto":
            action_gap_coef = _ACTION_GAP_COEF if n_steps == "auto" and replay_buffer_class is None else 0.0
        if n_steps == "auto":
            n_steps = _N_STEPS if cut_returns else _UNCUT_N_STEPS
        super().__init__(locals())

    def _check_spaces(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(f"DeDQN supports only Discrete actions, not {action_space}. Use DeSAC or DePPO.")
        super()._check_spaces(observation_space, action_space)

    def _policy_defaults(self) -> dict[str, Any]:
        extractor = extractor_defaults(self._policy_choice, self.observation_space, self.policy_kwargs)
        return {"net_arch": [128, 128], "activation_fn": NORMED_RELU, **extractor}
