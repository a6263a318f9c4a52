"""Decoupled PPO."""

from typing import Any, ClassVar

from stable_baselines3 import PPO
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_derl.algorithms.actor_critic import PPOLearner
from sb3_derl.algorithms.decoupled import POLICY_DEFAULTS, DecoupledAlgorithm
from sb3_derl.algorithms.learner import SOFT, Learner
from sb3_derl.common.checks import choice
from sb3_derl.common.returns import CORRECTIONS


class DePPO(DecoupledAlgorithm):
    """A PPO exploiter learns from the explorer's steps.

    It takes the arguments of ``PPO`` and of :class:`DecoupledAlgorithm`.

    :param correction: as for DeA2C, with PPO's ratio taken against the exploiter before the update.
        ``None`` is the paper's method: the ratio is taken against the policy that acted, and nothing is weighted.
    """

    policy_aliases = PPO.policy_aliases
    _main_class = PPOLearner
    _main_defaults: ClassVar = {
        "learning_rate": 1e-3,
        "n_steps": 80,
        "batch_size": 160,
        "n_epochs": 3,
        "ent_coef": 0.01,
        "normalize_advantage": SOFT,
        "policy_kwargs": POLICY_DEFAULTS,
    }

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        correction: str | None = "vtrace",
        **kwargs: Any,
    ) -> None:
        self._adopt(correction=correction and choice("correction", correction, CORRECTIONS))
        super().__init__(policy, env, *args, **kwargs)

    def _build_learners(self) -> dict[str, Learner]:
        self.exploiter.correction = CORRECTIONS.get(self.correction)
        return super()._build_learners()
