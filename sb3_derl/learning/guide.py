"""Keeps the skill of a policy that was cloned or handed over, while its critic knows nothing yet."""

import copy
import math
from collections import deque
from collections.abc import Collection
from typing import Any

import numpy as np
import torch as th

from sb3_derl.data.rollout import Sequences
from sb3_derl.learning.learner import Learner, LossTerm, Task
from sb3_derl.learning.networks.base import Inputs, Network

#: The weight stays at 1 for so many of the learner's episodes and so many steps, or at most for the longest hold.
HOLD_EPISODES, HOLD_STEPS, LONGEST_HOLD = 20, 3_000, 50_000
#: The guide's skill is measured by so many returns.
N_RETURNS = 100
#: A guide whose returns lead the explorer's by less has no skill to keep.
LEAST_SKILL = 0.2
CLEAR_LEAD = 0.5
RATE = 0.5
TOLERANCE = 0.03
#: Below this the term is left out, until the returns fall.
LEAST_WEIGHT = 0.003


def lead(returns: Collection[float], others: Collection[float]) -> float:
    """``P(return > other) - P(return < other)``, from -1 to 1. It has no units, and one odd return counts little."""
    ours, theirs = np.fromiter(returns, float)[:, None], np.fromiter(others, float)
    return float((np.sign(ours - theirs) * ~np.isclose(ours, theirs, atol=0)).mean())


class Guide:
    """A frozen copy of the policy, and the weight that holds the policy to it.

    The weight is the multiplier of a constraint: the policy's returns must be as good as the guide's.
    """

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self.forget()

    def forget(self) -> None:
        self.network: Network | None = None
        self._returns: deque[float] = deque(maxlen=N_RETURNS)
        self._demonstrated: list[float] = []
        self._age = 0
        self._set_weight(0.0)

    def _set_weight(self, weight: float) -> None:
        self._weight = min(max(weight, LEAST_WEIGHT / 2), 1.0)
        self._learner.guide_weight = self._weight if self._weight > LEAST_WEIGHT else 0.0

    def begin(self, demonstrated: Collection[float] = ()) -> None:
        """The policy as it now is becomes the guide. For a clone, give the returns of the episodes that it copies."""
        self.forget()
        self._demonstrated = list(demonstrated)
        learner, config = self._learner, copy.copy(self._learner.config)
        config.complete(policy_kwargs=copy.deepcopy(config.policy_kwargs))  # they may hold a module
        task = Task(learner.policy.observation_space, learner.policy.action_space, 1, learner.network.device)
        with learner.random:
            policy = learner.build_algorithm(config, type(learner.policy), task).policy
        policy.load_state_dict(learner.policy.state_dict())
        self.network = type(learner.network)(policy, learner.network.role)
        self._set_weight(1.0)

    @property
    def weight(self) -> float:
        return self._learner.guide_weight

    def observe(self, n_steps: int, own_returns: list[float], explorers_returns: Collection[float]) -> None:
        """Take in the returns of the episodes that the learner had alone, and that ended in these steps."""
        if self.network is None:
            return
        self._age += n_steps
        if self._age > LONGEST_HOLD:  # episodes may be rare
            self._set_weight(self._weight * math.exp(-n_steps / LONGEST_HOLD))
        for task_return in own_returns:
            is_measured = self._age > HOLD_STEPS and len(self._returns) >= HOLD_EPISODES
            if self._returns and explorers_returns and lead(self._returns, explorers_returns) < LEAST_SKILL:
                # A few returns are enough to say so if the demonstrator had no clear lead either.
                if is_measured or (self._demonstrated and lead(self._demonstrated, explorers_returns) < CLEAR_LEAD):
                    return self.forget()
            if is_measured:
                self._set_weight(self._weight * math.exp(-RATE * (self._gain(task_return) + TOLERANCE)))
            if self.weight > 0.9:  # the policy is much the same as the guide
                self._returns.append(task_return)

    def _gain(self, task_return: float) -> float:
        """Over the guide's mean return, in units of three standard deviations, and from -1 to 1."""
        mean, spread = float(np.mean(self._returns)), float(np.std(self._returns))
        gain = task_return - mean
        return 0.0 if math.isclose(task_return, mean, rel_tol=1e-5) else gain / max(3 * spread, abs(gain))

    def state_dict(self) -> dict[str, Any]:
        weights = self.network and {name: own.cpu().numpy() for name, own in self.network.policy.state_dict().items()}
        returns = list(self._returns), self._demonstrated
        return {"policy": weights, "weight": self._weight, "returns": returns, "age": self._age}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["policy"]:
            self.begin(state["returns"][1])
            assert self.network is not None
            self.network.policy.load_state_dict({name: th.from_numpy(own) for name, own in state["policy"].items()})
            self.network.prepare()
            self._returns.extend(state["returns"][0])
            self._age = state["age"]
            self._set_weight(state["weight"])


class GuideTerm(LossTerm):
    """How far the policy is from the guide, in the states that it trains on. ``config`` is the :class:`Guide`."""

    name = "guide_loss"

    def __call__(self, learner: Learner, sequences: Sequences, inputs: Inputs) -> th.Tensor:
        return learner.guide_loss(self.config.network, sequences, inputs)
