"""Hindsight relabelling (Andrychowicz et al., 2017): a step is replayed as if it had aimed at what came of it."""

import warnings
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations
from sb3_derl.common.limit import OCCASIONS
from sb3_derl.data.buffers import at

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
#: The share of a batch that is relabelled, and how many steps ahead a new goal may lie.
RELABELLED_SHARE = 0.8
HORIZON = 100


def with_goals(observations: Observations, chosen: Any, goals: np.ndarray) -> Observations:
    """A copy, in which the ``chosen`` rows aim at ``goals``."""
    desired = observations[DESIRED].copy()
    desired[chosen] = goals
    return {**observations, DESIRED: desired}


class Hindsight:
    """What a step would have paid under another goal, and whether it would have ended its episode.

    :param model: has the environments.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._is_possible: bool | None = None
        self._disagreements = 0
        # The best reward of a step that ended its episode, and of one that did not.
        self._best_final = self._best_ongoing = -np.inf

    def is_possible(self, space: Any) -> bool:
        """Whether the task has Gymnasium-Robotics' goal interface, and ``compute_reward`` has been right so far."""
        if self._is_possible is None and self._model.env is not None:
            has_goals = isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.spaces.keys()
            are_alike = has_goals and space[ACHIEVED].shape == space[DESIRED].shape
            self._is_possible = are_alike and self._model.env.has_attr("compute_reward")
        return bool(self._is_possible) and self._model.env is not None

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        infos: list[dict] = [{} for _ in achieved]
        rewards = self._model.env.env_method("compute_reward", achieved, desired, infos, indices=[0])[0]
        return np.asarray(rewards, np.float32).reshape(len(achieved))

    def ends_at_the_goal(self, rewards: np.ndarray) -> np.ndarray:
        """Where reaching the goal ends an episode, that shows as a reward which only last steps have had."""
        return (rewards > self._best_ongoing) & (self._best_final > self._best_ongoing)

    def observe(self, buffer: Any, rows: np.ndarray) -> None:
        """Compare ``compute_reward`` with what these new steps were paid. A wrapper may have changed either."""
        paid, terminated = buffer.rewards.take(rows), buffer.dones.take(rows) > buffer.timeouts.take(rows)
        try:
            computed = self.rewards(
                at(buffer.next_observations[ACHIEVED], rows), at(buffer.observations[DESIRED], rows)
            )
        except Exception as error:
            return self._give_up(f"fails on a batch of goals with empty infos ({error!r})")
        # One odd reward that was paid must not decide these.
        self._best_final = max(self._best_final, computed.max(initial=-np.inf, where=terminated))
        self._best_ongoing = max(self._best_ongoing, computed.max(initial=-np.inf, where=~terminated))
        differs = ~np.isclose(computed, paid, rtol=1e-3, atol=1e-5 * np.abs(computed).max())
        self._disagreements += int(differs.sum())
        if self._disagreements >= OCCASIONS:
            self._give_up(f"gives {computed[differs][0]:g} for a step that paid {paid[differs][0]:g}")

    def _give_up(self, cause: str) -> None:
        self._is_possible = False
        warnings.warn(
            f"Goals are not relabelled in hindsight, since compute_reward {cause}. A wrapper that changes rewards or "
            "goals needs a compute_reward of its own. To go without, pass replay_buffer_class=DictReplayBuffer.",
            stacklevel=2,
        )
