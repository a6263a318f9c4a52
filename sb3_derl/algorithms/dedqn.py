"""Decoupled DQN."""

from typing import Any, ClassVar

from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_derl.algorithms.decoupled import DecoupledAlgorithm
from sb3_derl.algorithms.q_learning import QLearner
from sb3_derl.common.storage import File, load_pickle, save_pickle

_REPLAY = "replay buffer"


class DeDQN(DecoupledAlgorithm):
    """A DQN exploiter learns from a replay of the explorer's steps.

    It takes the arguments of ``DQN`` and of :class:`DecoupledAlgorithm`.

    :param double_q: let the online network choose the action that the target network values.
    :param prioritized_replay: replay steps in proportion to their last error.
    :param huber_loss: SB3's loss. If false, the squared error.
    """

    double_q: bool
    prioritized_replay: bool
    huber_loss: bool

    policy_aliases = DQN.policy_aliases
    _main_class = QLearner
    _main_defaults: ClassVar = {
        "learning_rate": 1e-3,
        "buffer_size": 100_000,
        "batch_size": 128,
        "n_steps": 3,
        "train_freq": 10,
        "tau": 0.1,
        "target_update_interval": 200,
    }

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        double_q: bool = True,
        prioritized_replay: bool = False,
        huber_loss: bool = True,
        **kwargs: Any,
    ) -> None:
        self._adopt(double_q=double_q, prioritized_replay=prioritized_replay, huber_loss=huber_loss)
        super().__init__(policy, env, *args, **kwargs)

    def _check_spaces(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(f"DeDQN supports only Discrete actions, not {action_space}. Use DeA2C or DePPO.")
        super()._check_spaces(observation_space, action_space)

    def _log_clock(self, iteration: int) -> int:
        return self._episode_num

    def save_replay_buffer(self, path: File) -> None:
        """Save the replayed steps and their priorities, which ``save`` leaves out."""
        save_pickle(path, _REPLAY, self.exploiter.replay.state())

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Replace the replayed steps. They may come from another number of environments.

        :param truncate_last_traj: end the episodes that were in progress. A reset does that in any case.
        """
        replay = self.exploiter.empty_replay()
        replay.load(load_pickle(path, _REPLAY))
        if truncate_last_traj:
            replay.cut()
        self.exploiter.use_replay(replay)
