"""Decoupled A2C."""

from typing import Any, ClassVar

from stable_baselines3 import A2C
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_derl.algorithms.actor_critic import A2CLearner
from sb3_derl.algorithms.decoupled import POLICY_DEFAULTS, DecoupledAlgorithm
from sb3_derl.algorithms.learner import SOFT, Learner
from sb3_derl.common.checks import choice
from sb3_derl.common.returns import CORRECTIONS


class DeA2C(DecoupledAlgorithm):
    """An A2C exploiter learns from the explorer's steps, corrected for being off-policy.

    It takes the arguments of ``A2C`` and of :class:`DecoupledAlgorithm`.

    :param correction: ``"importance"``, ``"truncated"`` or ``"vtrace"``.
    """

    policy_aliases = A2C.policy_aliases
    _main_class = A2CLearner
    _main_defaults: ClassVar = {
        "learning_rate": 1e-3,
        "n_steps": 40,
        "gae_lambda": 0.95,
        "normalize_advantage": SOFT,
        "ent_coef": 0.01,
        "use_rms_prop": False,
        "policy_kwargs": POLICY_DEFAULTS,
    }

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        correction: str = "vtrace",
        **kwargs: Any,
    ) -> None:
        self._adopt(correction=choice("correction", correction, CORRECTIONS))
        super().__init__(policy, env, *args, **kwargs)

    def _build_learners(self) -> dict[str, Learner]:
        self.exploiter.correction = CORRECTIONS[self.correction]
        return super()._build_learners()
