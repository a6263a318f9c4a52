"""What the callback and the wrapper share: the change that a bonus makes to the rewards of a VecEnv."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from sb3_derl.common.arrays import Observations
from sb3_derl.common.checks import scheduled
from sb3_derl.data.episodes import EpisodeLog
from sb3_derl.data.recorder import Recorder, raw_observation_space
from sb3_derl.exploration.scheduler import RECENT_EPISODES, level_and_spread
from sb3_derl.rewards.bonus_scale import BonusScale
from sb3_derl.rewards.registry import RewardChoice
from sb3_derl.rewards.runner import RewardRunner
from sb3_derl.saving.migrations.rewards import reward_state

#: One agent cannot tell a trap from the best that there is, so it explores first and then keeps to the task: between
#: these shares of a call of ``learn`` that remain, the automatic weight falls to that share of itself.
FADE = (0.1, 0.4)
LAST_WEIGHT = 0.02
#: While the task's returns vary they have something to teach, and the weight is at most this share of itself.
WHILE_TAUGHT = 1 / 3
#: A shorter call of ``learn`` is a piece of a run, and does not fade, unless it is longer than all the training before.
WHOLE_RUN = 50_000


def check_coefs(plugin: Any) -> None:
    scheduled("intrinsic_coef", 0.0 if plugin.intrinsic_coef == "auto" else plugin.intrinsic_coef, 1.0)
    scheduled("extrinsic_coef", plugin.extrinsic_coef, 1.0)


class Shaper:
    """Records the steps of ``env``, and turns them into what must be added to their rewards."""

    recorder: Recorder

    def __init__(
        self,
        env: VecEnv,
        reward: RewardChoice,
        kwargs: dict[str, Any] | None,
        gamma: float,
        device: th.device | str,
        seed: int | None,
    ) -> None:
        self.env = env
        self.space = space = raw_observation_space(env)
        self.runner = RewardRunner(reward, kwargs, space, env.action_space, env.num_envs, gamma, device, seed)
        self._scale = BonusScale()
        self._episodes = EpisodeLog(env.num_envs, max_steps=0)
        self._returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._returns_vary = False
        #: The latest weights of the bonus and of the task reward, and what is taken off the bonus first.
        self.intrinsic_coef, self.extrinsic_coef, self.centre = 0.0, 1.0, 0.0
        self.last_observations: Observations = None
        self.is_automatic = False
        #: Until the bonus has faded, the task's largest return counts as at least this.
        self.least_return = 0.0
        #: A callback is now training a model with it.
        self.is_in_use = False
        #: Is given the raw steps, their infos and their bonus.
        self.listener: Callable[..., None] | None = None

    def fits(self, other: "Shaper") -> bool:
        """Whether this one can go on in the place of ``other``, with the steps that its reward has yet to train on."""
        tasks = [(own.space, own.env.action_space, own.env.num_envs, own.runner.module.device) for own in (self, other)]
        return tasks[0] == tasks[1] and self.runner.matches(other.runner)

    def is_whole_run(self, steps: int) -> bool:
        """Whether the end of a call of ``learn`` with so many steps can be taken for the end of training."""
        return steps >= WHOLE_RUN or steps > self._scale.steps

    def restart(self) -> None:
        self.runner.restart()
        self._scale.restart()
        self._episodes = EpisodeLog(self.env.num_envs, max_steps=0)

    def start(self, observations: Observations, timestep: int) -> None:
        self.recorder = Recorder(self.env, observations, timestep)

    def changes(
        self, plugin: Any, progress_remaining: float, call_remaining: float, on_raw: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """What to add for the recorded steps: to the rewards that the agent got, and to the raw ones.

        ``plugin`` has the coefficients, which are read each time. ``on_raw`` says that it learns from the raw ones.
        ``call_remaining`` is the share of this call of ``learn`` that is still to come.
        """
        seen, raw = self.recorder.take()
        bonus, coef = self.runner.bonus(raw), plugin.intrinsic_coef
        self.is_automatic = coef == "auto"
        if self.is_automatic:
            self._scale.observe(raw, (raw if on_raw else seen).rewards, bonus, self.runner.gamma)
            if ended := self._episodes.add(raw, raw):
                self._observe_returns(episode.task_return for episode in ended)
            self.intrinsic_coef = self._automatic_weight(call_remaining)
            self.centre = self._scale.centre
        else:
            self.intrinsic_coef, self.centre = scheduled("intrinsic_coef", coef, progress_remaining), 0.0
        self.extrinsic_coef = scheduled("extrinsic_coef", plugin.extrinsic_coef, progress_remaining)
        if self.is_automatic and not self.extrinsic_coef:  # pure curiosity has no task to make way for
            self.intrinsic_coef = 1.0
        if self.listener:
            self.listener(raw, self.recorder.taken_infos, bonus)
        bonus, extra = self.recorder.blank(self.intrinsic_coef * (bonus - self.centre)), self.extrinsic_coef - 1
        return bonus + extra * seen.rewards, bonus + extra * raw.rewards

    def _automatic_weight(self, call_remaining: float) -> float:
        least_return = self.least_return if call_remaining > FADE[0] else 0.0
        faded = float(np.interp(call_remaining, FADE, (LAST_WEIGHT, 1)))
        return self._scale.weight(least_return) * min(faded, WHILE_TAUGHT if self._returns_vary else 1)

    def _observe_returns(self, task_returns: Iterable[float]) -> None:
        self._returns.extend(task_returns)
        self._returns_vary = level_and_spread(self._returns)[1] > 0

    def change_stored_reward(self, raw_change: np.ndarray) -> None:
        """Under ``VecNormalize``, a replay buffer stores the raw reward rather than the one returned."""
        normalizer = self.recorder.normalizer
        if normalizer is not None:
            normalizer.old_reward = normalizer.old_reward + raw_change

    def record(self, logger: Logger) -> None:
        self.runner.record(logger, self.intrinsic_coef)

    def state_dict(self) -> dict[str, Any]:
        return self.runner.state() | {"bonus_scale": self._scale.state_dict(), "returns": list(self._returns)}

    def load(self, state: dict[str, Any], source: Any) -> None:
        self.runner.load(state, source)
        state = reward_state(state)
        if "bonus_scale" in state:
            self._scale.load_state_dict(state["bonus_scale"])
            self._observe_returns(state["returns"])
