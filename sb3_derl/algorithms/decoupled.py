"""Decoupled RL (Schäfer et al., 2021): an explorer chases the bonus, and an exploiter learns the task from its data."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_derl.algorithms.base import CollectingAlgorithm
from sb3_derl.algorithms.explorers import EXPLORERS, explorer_name, explorer_settings
from sb3_derl.common.arrays import Observations, as_array, flatten
from sb3_derl.common.checks import choice, integer, mapping, number, switch
from sb3_derl.common.returns import ratios
from sb3_derl.common.settings import Setting
from sb3_derl.common.spaces import Keys
from sb3_derl.common.storage import File
from sb3_derl.data.best_episodes import BestEpisodes
from sb3_derl.data.episodes import EpisodeLog
from sb3_derl.data.replay import Replay
from sb3_derl.data.storage_view import StorageView
from sb3_derl.data.transitions import Transitions
from sb3_derl.exploration.behaviour import Behaviour
from sb3_derl.exploration.frontier import Frontier
from sb3_derl.exploration.held_actions import HeldActions
from sb3_derl.learning.distributions import DIVERGENCES, kl
from sb3_derl.learning.learner import Learner, Rollout
from sb3_derl.learning.off_policy import OffPolicy
from sb3_derl.learning.terms import Divergence, Imitation
from sb3_derl.rewards.runner import coefs


class DecoupledAlgorithm(CollectingAlgorithm):
    """The stock algorithm's arguments configure the exploiter, which never sees the bonus.

    :param intrinsic_coef: the explorer's weight for the bonus: a number or a schedule.
    :param extrinsic_coef: the explorer's weight for the task reward. 0 gives pure curiosity.
    :param explorer_class: ``A2C`` or ``PPO``, or that name.
    :param explorer_kwargs: the explorer's SB3 arguments and ``policy``, merged key by key over its defaults.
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

    explorer_class = Setting(explorer_name, fixed=True)
    explorer_kwargs = Setting(mapping, fixed=True)
    divergence = Setting(lambda name, value: choice(name, "kl" if value is None else value, DIVERGENCES))
    explorer_divergence_coef = Setting(number, 0)
    exploiter_divergence_coef = Setting(number, 0)
    exploiter_share = Setting(number, 0, 1)
    frontier_share = Setting(number, 0, 1)
    repeat_prob = Setting(number, 0, 1)
    imitation_coef = Setting(number, 0)
    imitation_steps = Setting(integer)
    scale_inputs = Setting(switch, fixed=True)
    _is_new = False

    @property
    def exploiter(self) -> Any:
        """The SB3 algorithm that learns from the task reward alone."""
        return self._main

    @property
    def explorer(self) -> Any:
        """The SB3 algorithm that learns from the bonus too."""
        return self._explorer

    def _add_defaults(self) -> None:
        super()._add_defaults()
        self._is_new = True

    def _build_learners(self) -> dict[str, Learner]:
        vars(self)["explorer_kwargs"] = explorer_settings(self, self._policy_choice, self._is_new)
        cls = EXPLORERS[self.explorer_class][0]
        self._explorer = explorer = cls(self, self.explorer_kwargs["policy"], self._random, is_explorer=True)
        exploiter = self._main
        if explorer.policy.squash_output != exploiter.policy.squash_output:
            raise ValueError("squash_output must be the same for the explorer and the exploiter")
        if self.scale_inputs and not getattr(self._vec_normalize_env, "norm_obs", False):
            explorer.scale_first_layers()
            exploiter.scale_first_layers()

        self._storage = StorageView(self.env, self._vec_normalize_env, self.observation_space)
        self._replay = None
        if isinstance(exploiter, OffPolicy):
            size, prioritized = exploiter.buffer_size, getattr(exploiter, "prioritized_replay", False)
            self._replay = exploiter.replay = Replay(size, self._storage, self.action_space, self.n_envs, prioritized)
        self._state_keys = Keys(self._reward_space)
        self._best = BestEpisodes(self._storage)
        self._frontier = Frontier(self, self._random, self._state_keys)
        held = HeldActions(self, self._random, self._action_bounds())
        self._behaviour = Behaviour(self, self._random, [held, self._frontier])
        explorer.terms.append(Divergence(self, "explorer_divergence_coef", exploiter))
        exploiter.terms.append(Divergence(self, "exploiter_divergence_coef", explorer))
        exploiter.terms.append(Imitation(self, "imitation_coef", self._best))
        self._latest: Rollout | None = None
        return {"explorer": explorer, "exploiter": exploiter}

    def _action_bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        if not isinstance(self.action_space, spaces.Box):
            return None
        low, high = self.action_space.low.ravel(), self.action_space.high.ravel()
        return (-np.ones_like(low), np.ones_like(low)) if self.policy.squash_output else (low, high)

    def _memories(self) -> dict[str, Any]:
        return {"best_episodes": self._best, "frontier": self._frontier}

    def _restart(self) -> None:
        self._storage.follow(self.env, self._vec_normalize_env, self.observation_space)
        self._episodes = EpisodeLog(self.n_envs, self._state_keys)
        if self._replay is not None:
            self._replay.cut()
        super()._restart()

    def _begin_episodes(self, envs: list[int], raw_observations: Observations) -> None:
        self._behaviour.begin_episodes(envs, raw_observations)

    def _act(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        return self._behaviour.act(observations, self._explorer.network, self._main.network)

    def _distribute(self, seen: Transitions, raw: Transitions, log_probs: np.ndarray, bonus: np.ndarray) -> None:
        intrinsic_coef, extrinsic_coef = coefs(self, self._current_progress_remaining)
        shaped = replace(seen, rewards=extrinsic_coef * seen.rewards + intrinsic_coef * bonus)
        self._explorer.observe(Rollout(shaped, log_probs, "vtrace" if self._behaviour.is_mixed else None))
        self._latest = Rollout(seen, log_probs, getattr(self, "correction", None))
        self._main.observe(self._latest)

        stored = self._storage.steps(seen, raw)
        if self._replay is not None:
            self._replay.add(stored)
        for episode in self._episodes.add(stored, raw):
            if self.imitation_coef:
                self._best.add(episode, self.imitation_steps)
            for strategy in self._behaviour.strategies:
                if strategy.is_on:
                    strategy.see(episode)

    @th.no_grad()
    def _record_details(self) -> None:
        super()._record_details()
        if self._best.kept:
            self.logger.record("decoupling/best_return", self._best.kept[0]["task_return"])
        if self._latest:
            steps, exploiter, explorer = self._latest.steps, self._main, self._explorer
            own, other = (learner.inputs(flatten(steps.observations)) for learner in (exploiter, explorer))
            log_probs = exploiter.network.log_probs(own, exploiter.action_tensor(flatten(steps.actions)))
            rho = ratios(as_array(log_probs) - self._latest.log_probs.ravel())
            self.logger.record("decoupling/importance_weight_mean", float(rho.mean()))
            self.logger.record("decoupling/importance_weight_max", float(rho.max()))
            self.logger.record("decoupling/kl", kl(exploiter.choices(own), explorer.choices(other)).mean().item())

    def save_exploiter(self, path: File) -> None:
        """Write a file that the stock algorithm's ``load`` opens, also where this package is not installed."""
        self._main.save(path)
