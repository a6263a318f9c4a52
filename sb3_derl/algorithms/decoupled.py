"""Decoupled RL (Schäfer et al., 2021): an explorer chases the bonus, and an exploiter learns the task from its data."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from torch import nn

from sb3_derl.algorithms.actor_critic import A2CLearner, PPOLearner
from sb3_derl.algorithms.base import CollectingAlgorithm
from sb3_derl.algorithms.behaviour import Behaviour
from sb3_derl.algorithms.distributions import DIVERGENCES, kl
from sb3_derl.algorithms.episodes import EpisodeLog
from sb3_derl.algorithms.frontier import Frontier
from sb3_derl.algorithms.imitation import BestEpisodes
from sb3_derl.algorithms.learner import Learner, Pull, Rollout
from sb3_derl.algorithms.settings import learner_settings
from sb3_derl.algorithms.storage_view import StorageView
from sb3_derl.common.checks import choice, integer, mapping, merged, number
from sb3_derl.common.returns import ratios, vtrace
from sb3_derl.common.spaces import Keys
from sb3_derl.common.storage import File, atomic_write
from sb3_derl.common.transitions import Observations, Transitions, flatten
from sb3_derl.rewards.registry import RewardChoice
from sb3_derl.rewards.runner import coefs

#: ReLU, and Adam with its own epsilon rather than SB3's larger one.
POLICY_DEFAULTS = {"activation_fn": nn.ReLU, "optimizer_kwargs": {}}

_EXPLORERS: dict[str, tuple[type[Learner], dict[str, Any]]] = {
    "a2c": (
        A2CLearner,
        {"learning_rate": 1e-3, "n_steps": 40, "ent_coef": 0.2, "normalize_advantage": True, "use_rms_prop": False},
    ),
    "ppo": (PPOLearner, {"learning_rate": 5e-4, "n_steps": 128, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.01}),
}
_INHERITED = ("gamma", "use_sde", "sde_sample_freq")
_INHERITED_BY_THE_POLICY = (
    "features_extractor_class",
    "features_extractor_kwargs",
    "normalize_images",
    "squash_output",
)


class DecoupledAlgorithm(CollectingAlgorithm):
    """The stock algorithm's arguments configure the exploiter, which never sees the bonus. These are added:

    :param intrinsic_reward: a registered name, an ``IntrinsicReward`` subclass, ``"auto"``, or ``None``.
    :param intrinsic_reward_kwargs: the reward's settings.
    :param intrinsic_coef: the explorer's weight for the bonus: a number or a schedule.
    :param extrinsic_coef: the explorer's weight for the task reward. 0 gives pure curiosity.
    :param explorer_class: ``A2C`` or ``PPO``, or that name.
    :param explorer_kwargs: the explorer's SB3 arguments, merged key by key over its defaults.
    :param divergence: ``"kl"`` or ``"mmd"``, for the next two.
    :param explorer_divergence_coef: the pull of the explorer's policy toward the exploiter's.
    :param exploiter_divergence_coef: the pull of the exploiter's policy toward the explorer's.
    :param exploiter_share: the share of episodes in which the exploiter acts.
    :param frontier_share: the share of the explorer's episodes that begin by going back to an untried action.
    :param repeat_prob: in half of the episodes, the chance at each step of holding a random action for a while.
    :param imitation_coef: the weight of the exploiter's imitation of the best episodes.
    :param imitation_steps: for how many gradient steps it imitates them after a new one is found.
    :param scale_inputs: divide the initial weights for each input of an MLP by that input's bound.
    """

    explorer: Any
    explorer_class: str
    explorer_kwargs: dict[str, Any]
    divergence: str
    explorer_divergence_coef: float
    exploiter_divergence_coef: float
    exploiter_share: float
    frontier_share: float
    repeat_prob: float
    imitation_coef: float
    imitation_steps: int
    scale_inputs: bool
    _storage: StorageView
    _state_keys: Keys
    _frontier: Frontier | None

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        intrinsic_reward: RewardChoice | None = "auto",
        intrinsic_reward_kwargs: dict[str, Any] | None = None,
        intrinsic_coef: float | Schedule = 1.0,
        extrinsic_coef: float | Schedule = 1.0,
        explorer_class: str | type = "a2c",
        explorer_kwargs: dict[str, Any] | None = None,
        divergence: str = "kl",
        explorer_divergence_coef: float = 0.0,
        exploiter_divergence_coef: float = 0.0,
        exploiter_share: float = 0.25,
        frontier_share: float = 0.5,
        repeat_prob: float = 0.05,
        imitation_coef: float = 1.0,
        imitation_steps: int = 500,
        scale_inputs: bool = True,
        **kwargs: Any,
    ) -> None:
        stock_names = {learner.stock: name for name, (learner, _) in _EXPLORERS.items()}
        explorer_class = stock_names.get(explorer_class, explorer_class)  # type: ignore[arg-type]
        self._adopt(
            intrinsic_reward=intrinsic_reward,
            intrinsic_reward_kwargs=mapping("intrinsic_reward_kwargs", intrinsic_reward_kwargs),
            intrinsic_coef=intrinsic_coef,
            extrinsic_coef=extrinsic_coef,
            explorer_class=choice("explorer_class", explorer_class, _EXPLORERS),
            explorer_kwargs=mapping("explorer_kwargs", explorer_kwargs),
            divergence=choice("divergence", "kl" if divergence is None else divergence, DIVERGENCES),
            explorer_divergence_coef=number("explorer_divergence_coef", explorer_divergence_coef, 0),
            exploiter_divergence_coef=number("exploiter_divergence_coef", exploiter_divergence_coef, 0),
            exploiter_share=number("exploiter_share", exploiter_share, 0, 1),
            frontier_share=number("frontier_share", frontier_share, 0, 1),
            repeat_prob=number("repeat_prob", repeat_prob, 0, 1),
            imitation_coef=number("imitation_coef", imitation_coef, 0),
            imitation_steps=integer("imitation_steps", imitation_steps),
            scale_inputs=scale_inputs,
        )
        super().__init__(policy, env, *args, **kwargs)

    @property
    def exploiter(self) -> Any:
        """The SB3 algorithm that learns from the task reward alone."""
        return self._main

    def _build_learners(self) -> dict[str, Learner]:
        self.explorer = self._build_explorer()
        exploiter, divergence = self.exploiter, DIVERGENCES[self.divergence]
        if self.explorer.policy.squash_output != exploiter.policy.squash_output:
            raise ValueError("squash_output must be the same for the explorer and the exploiter")
        if self.scale_inputs and not getattr(self._vec_normalize_env, "norm_obs", False):
            for learner in (self.explorer, exploiter):
                learner.scale_inputs()
        if self.explorer_divergence_coef:
            self.explorer.pull = Pull(exploiter, divergence, self.explorer_divergence_coef)
        if self.exploiter_divergence_coef:
            exploiter.pull = Pull(self.explorer, divergence, self.exploiter_divergence_coef)

        self._storage = StorageView(self.env, self._vec_normalize_env, self.observation_space)
        self._state_keys = Keys(self._reward_space)
        self._frontier = None
        if self.frontier_share and isinstance(self.action_space, spaces.Discrete):
            self._frontier = Frontier(int(self.action_space.n))
        self._best = BestEpisodes(self.imitation_steps) if self.imitation_coef else None
        if self._best:
            exploiter.imitation_coef = self.imitation_coef
            exploiter.examples = self._examples
        self._behaviour = Behaviour(self)
        self._latest: Rollout | None = None
        return {"explorer": self.explorer, "exploiter": exploiter}

    def _build_explorer(self) -> Learner:
        cls, defaults = _EXPLORERS[self.explorer_class]
        main, given = self._main_settings, dict(self.explorer_kwargs)
        inherited = {name: main[name] for name in _INHERITED if name in main}
        policy_kwargs = {k: v for k, v in main["policy_kwargs"].items() if k in _INHERITED_BY_THE_POLICY}
        if "features_extractor_class" in mapping("policy_kwargs", given.get("policy_kwargs")):
            policy_kwargs.pop("features_extractor_kwargs", None)
        defaults = {**defaults, **inherited, "policy_kwargs": merged(POLICY_DEFAULTS, policy_kwargs)}
        policy = given.pop("policy", None) or self._explorer_policy(defaults["policy_kwargs"])
        settings = learner_settings(cls.stock, policy, defaults, given, "explorer_kwargs key", ["policy"])
        # All but what it inherits is saved, so that later defaults change nothing.
        own = {name: value for name, value in settings.items() if name in given or name not in inherited}
        self.explorer_kwargs = {"policy": policy, **own}
        explorer = cls.build(self, policy, settings)
        explorer.log_prefix = "explorer"
        return explorer

    def _explorer_policy(self, policy_kwargs: dict[str, Any]) -> str | type[BasePolicy]:
        """The exploiter's kind of policy. A class of the user's own gives the stock policy with its extractor."""
        if isinstance(self._policy_choice, str):
            return self._policy_choice
        policy_kwargs.setdefault("features_extractor_class", self.policy.features_extractor_class)
        policy_kwargs.setdefault("features_extractor_kwargs", dict(self.policy.features_extractor_kwargs))
        return "MultiInputPolicy" if isinstance(self.observation_space, spaces.Dict) else "MlpPolicy"

    def _examples(self) -> Any:
        return self._best and self._best.sample(self._storage, self.exploiter.gamma, self._rng)

    def _memories(self) -> dict[str, Any]:
        return {name: part for name, part in {"best_episodes": self._best, "frontier": self._frontier}.items() if part}

    def _restart(self) -> None:
        self._storage = StorageView(self.env, self._vec_normalize_env, self.observation_space)
        self._episodes = EpisodeLog(self.n_envs, self._state_keys)
        super()._restart()

    def _begin_episodes(self, envs: list[int], raw_observations: Observations) -> None:
        if self._behaviour.is_mixed:
            self._behaviour.begin_episodes(envs, raw_observations)

    def _act(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        if self._behaviour.is_mixed:
            return self._behaviour(observations)
        return self.explorer.actor(observations, self._rng)

    def _distribute(self, seen: Transitions, raw: Transitions, log_probs: np.ndarray, bonus: np.ndarray) -> None:
        intrinsic_coef, extrinsic_coef = coefs(self, self._current_progress_remaining)
        self.explorer.correction = vtrace if self._behaviour.is_mixed else None
        shaped = replace(seen, rewards=extrinsic_coef * seen.rewards + intrinsic_coef * bonus)
        self.explorer.observe(Rollout(shaped, log_probs))

        self._latest = Rollout(seen, log_probs)
        stored = self._storage.steps(seen, raw)
        self.exploiter.observe(Rollout(stored, log_probs) if self.exploiter.replays else self._latest)
        if memories := self._memories().values():
            for episode in self._episodes.add(stored, raw):
                for memory in memories:
                    memory.add(episode)

    def _record_details(self) -> None:
        super()._record_details()
        if self._best and self._best.kept:
            self.logger.record("decoupling/best_return", self._best.kept[0]["task_return"])
        if self._latest:
            steps, exploiter = self._latest.steps, self.exploiter
            observations = exploiter.tensors(flatten(steps.observations))
            rho = ratios(exploiter.log_probs(observations, flatten(steps.actions)) - self._latest.log_probs.ravel())
            divergence = kl(exploiter.choices(observations), self.explorer.choices(observations))
            self.logger.record("decoupling/importance_weight_mean", float(rho.mean()))
            self.logger.record("decoupling/importance_weight_max", float(rho.max()))
            self.logger.record("decoupling/kl", divergence.mean().item())

    def save_exploiter(self, path: File) -> None:
        """Write a file that the stock algorithm's ``load`` opens, also where this package is not installed."""
        with atomic_write(path, ".zip") as file:
            self.exploiter.save(file)
