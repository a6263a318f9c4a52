"""Building a model's learners, its reward and its coverage."""

import copy
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.algorithms.method import Parts
from sb3_derl.algorithms.policies import Policy, policy_class
from sb3_derl.common.randomness import Randomness
from sb3_derl.exploration.config import ModelConfig
from sb3_derl.learning.config import LearnerConfig
from sb3_derl.learning.learner import Learner, Task
from sb3_derl.rewards import AdaptiveCount
from sb3_derl.rewards.runner import RewardRunner
from sb3_derl.saving.files import File
from sb3_derl.sb3_compat.export import export
from sb3_derl.sb3_compat.recurrent import save_memory_arguments
from sb3_derl.states.coverage import Coverage
from sb3_derl.states.encoder import StateEncoder


def build_learner(
    cls: type[Learner], role: str, config: LearnerConfig, policy: Policy, task: Task, random: Randomness
) -> Learner:
    if role == "explorer":  # the arguments may hold a module, which the bonus must not train for the exploiter too
        config.complete(policy_kwargs=copy.deepcopy(config.policy_kwargs))
    algorithm = cls.build_algorithm(config, policy_class(policy), task)
    network = cls.network_class(algorithm.policy)(algorithm.policy, role, task.scales_inputs)
    if network.is_recurrent:
        save_memory_arguments(algorithm.policy, config.policy_kwargs)
    if config.normalize_values:
        network.start_values_at_zero()
    learner = cls(config, algorithm, network, random)
    # The stock `save` would pickle this model's settings, which the stock `load` cannot all use.
    vars(algorithm)["save"] = partial(export, learner)
    learner.show_state()
    return learner


def build_parts(
    config: ModelConfig,
    learners: dict[str, Learner],
    main: Learner,
    reward_space: spaces.Space,
    saved: tuple[Any, File] | None,
) -> Parts:
    """:param reward_space: that of the observations beneath any ``VecNormalize``.
    :param saved: for a model that is being loaded, its reward's state and its file.
    """
    if saved and (config.intrinsic_reward is None) != (saved[0] is None):
        name = saved[0] and saved[0]["name"]
        raise ValueError(f"{saved[1]} was trained with intrinsic_reward={name!r}, which cannot change")
    action_space = main.policy.action_space
    runner = None
    if config.intrinsic_reward is not None:
        runner = RewardRunner(
            config.intrinsic_reward,
            config.intrinsic_reward_kwargs,
            reward_space,
            action_space,
            main.algorithm.n_envs,
            main.config.gamma,
            main.network.device,
            int(main.random.rng.integers(2**63)),
        )
        if saved:
            runner.load(*saved)

    # Coverage shares the reward's notion of a state, if that has one.
    if runner and isinstance(runner.module, AdaptiveCount):
        coverage = Coverage(runner.module.encoder, trains_encoder=False)
    else:
        coverage = Coverage(StateEncoder(reward_space, action_space, np.random.default_rng(0)))
    return Parts(learners, main, runner, coverage, main.random)
