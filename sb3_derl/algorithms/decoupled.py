"""Decoupled RL (Schäfer et al., 2021): an explorer chases the bonus, and an exploiter learns the task from its data."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.noise import VectorizedActionNoise

from sb3_derl.algorithms.collecting import Collected, CollectingAlgorithm
from sb3_derl.algorithms.explorers import EXPLORERS, automatic_explorer, explorer_name, explorer_settings
from sb3_derl.common.arrays import Observations, as_array, flatten
from sb3_derl.common.checks import choice, integer, mapping, number, or_auto, scheduled, switch
from sb3_derl.common.returns import ratios
from sb3_derl.common.settings import Setting
from sb3_derl.common.spaces import UNBOUNDED
from sb3_derl.common.storage import File
from sb3_derl.data.best_episodes import BestEpisodes
from sb3_derl.data.buffers import transitions_at
from sb3_derl.data.episodes import EpisodeLog, steps_kept
from sb3_derl.data.payments import Payments
from sb3_derl.data.replay import Bonus, Replay
from sb3_derl.data.state_keys import StateKeys
from sb3_derl.data.storage_view import StorageView
from sb3_derl.exploration.behaviour import Behaviour
from sb3_derl.exploration.frontier import Frontier
from sb3_derl.exploration.held_actions import HeldActions
from sb3_derl.exploration.standings import Standings
from sb3_derl.learning.distributions import DIVERGENCES, kl
from sb3_derl.learning.learner import Learner, Rollout
from sb3_derl.learning.off_policy import OffPolicy
from sb3_derl.learning.terms import Divergence, Imitation
from sb3_derl.rewards.auto_weight import AutoWeight
from sb3_derl.rewards.runner import weight

_MOST_CURIOSITY, _LEAST_CURIOSITY = 0.3, 0.03


class DecoupledAlgorithm(CollectingAlgorithm):
    """The stock algorithm's arguments configure the exploiter, which never sees the bonus.

    :param intrinsic_coef: the explorer's weight for the bonus: a number or a schedule. ``"auto"`` sizes it to what is
        at stake in the task, and lets it fade as episodes are rewarded.
    :param extrinsic_coef: the explorer's weight for the task reward. 0 gives pure curiosity.
    :param explorer_class: ``A2C``, ``PPO``, ``DQN`` or ``SAC``, or that name. ``"auto"`` is the exploiter's own kind,
        or A2C if ``explorer_kwargs`` has a key that only A2C takes.
    :param explorer_kwargs: the explorer's SB3 arguments and ``policy``, merged key by key over its defaults.
    :param divergence: ``"kl"`` or ``"mmd"``, for the next two.
    :param explorer_divergence_coef: the pull of the explorer's policy toward the exploiter's.
    :param exploiter_divergence_coef: the pull of the exploiter's policy toward the explorer's. ``"auto"`` pulls
        only while the explorer's episodes earn more of the task's reward.
    :param exploiter_share: the share of episodes in which the exploiter acts. ``"auto"`` starts at a quarter.
        As its episodes are rewarded it gets up to nine in ten to itself, and the explorer trains that much less.
    :param frontier_share: the share of the explorer's episodes that begin by going back to an untried action.
    :param repeat_prob: in half of the episodes, the chance at each step of holding a random action for a while.
    :param imitation_coef: the weight of the exploiter's imitation of the best episodes.
    :param imitation_steps: for how many gradient steps, at most, it imitates them after a new one is found.
    :param use_masking: obey the environment's ``action_masks()``, as sb3-contrib's MaskablePPO does.
    :param noise_correlation: for Box actions, that of a Gaussian policy's noise from one step to the next.
    :param scale_inputs: for an MLP. ``"auto"`` trains it as if its inputs were standardised. ``True`` divides the
        initial weights for each input by that input's bound.
    """

    intrinsic_coef = Setting(or_auto(weight))
    explorer_class = Setting(explorer_name, fixed=True)
    explorer_kwargs = Setting(mapping, fixed=True)
    divergence = Setting(lambda name, value: choice(name, "kl" if value is None else value, DIVERGENCES))
    explorer_divergence_coef = Setting(number, 0)
    exploiter_divergence_coef = Setting(or_auto(number), 0)
    exploiter_share = Setting(or_auto(number), 0, 1)
    frontier_share = Setting(number, 0, 1)
    repeat_prob = Setting(number, 0, 1)
    imitation_coef = Setting(number, 0)
    imitation_steps = Setting(integer)
    noise_correlation = Setting(number, 0, 1)
    scale_inputs = Setting(or_auto(switch), fixed=True)
    _is_new = False
    _explorers_credit = 0.0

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
        if self.explorer_class == "auto":
            vars(self)["explorer_class"] = automatic_explorer(self)

    def _build_learners(self) -> dict[str, Learner]:
        vars(self)["explorer_kwargs"] = explorer_settings(self, self._policy_choice, self._is_new)
        cls = EXPLORERS[self.explorer_class][0]
        self._explorer = explorer = cls(self, self.explorer_kwargs["policy"], self._random, is_explorer=True)
        exploiter = self._main
        if self.use_masking and isinstance(self.action_space, spaces.Box):
            raise ValueError("use_masking cannot apply to Box actions")
        if explorer.acts_squashed != exploiter.acts_squashed:
            raise ValueError("squash_output must be the same for the explorer and the exploiter")
        if self.scale_inputs is True and not getattr(self._vec_normalize_env, "norm_obs", False):
            explorer.scale_first_layers()
            exploiter.scale_first_layers()

        self._storage = StorageView(self.env, self._vec_normalize_env, self.observation_space)
        self._replay = self._share_replay([one for one in (exploiter, explorer) if isinstance(one, OffPolicy)])
        self._state_keys = StateKeys(self._reward_space)
        self._payments, self._standings, self._auto_weight = Payments(self.n_envs), Standings(), AutoWeight(self.n_envs)
        self._best = BestEpisodes(self._storage)
        self._frontier = Frontier(self, self._random, self._state_keys)
        held = HeldActions(self, self._random, self._action_bounds())
        self._behaviour = Behaviour(self, self._random, [held, self._frontier], self._standings)
        self._are_comparable = explorer.policy.squash_output == exploiter.policy.squash_output
        explorer.terms.append(Divergence(partial(getattr, self, "explorer_divergence_coef"), self, exploiter))
        exploiter.terms.append(Divergence(self._pull, self, explorer))
        exploiter.terms.append(Imitation(partial(getattr, self, "imitation_coef"), self._best))
        self._latest: Rollout | None = None
        return {"explorer": explorer, "exploiter": exploiter}

    def _share_replay(self, learners: list[OffPolicy]) -> Replay | None:
        if not learners:
            return None
        replay = Replay(self, learners[0], self._storage, getattr(self, "prioritized_replay", False))
        for learner in learners:
            learner.replay = replay
            learner.shaping = self._shaping if learner is self._explorer else None
        return replay

    def _pull(self) -> float:
        if self.exploiter_divergence_coef == "auto":
            return self._standings.pull * self._are_comparable
        return self.exploiter_divergence_coef

    def _coefs(self) -> tuple[float, float]:
        if self.intrinsic_coef != "auto":
            return super()._coefs()
        extrinsic_coef = scheduled("extrinsic_coef", self.extrinsic_coef, self._current_progress_remaining)
        return self._auto_weight.weight(_MOST_CURIOSITY, _LEAST_CURIOSITY) if extrinsic_coef else 1.0, extrinsic_coef

    def _centre(self) -> float:
        return self._auto_weight.centre if self.intrinsic_coef == "auto" else 0.0

    def _shaping(self) -> tuple[Bonus | None, float, float]:
        return self._replayed_bonus if self._runner else None, *self._coefs()

    def _replayed_bonus(self, rows: np.ndarray) -> np.ndarray:
        assert self._replay is not None and self._runner is not None
        if self._storage.space != self._reward_space:  # the replay lacks what the reward sees
            stored = self._replay.extra("bonus", rows)
            return np.zeros(len(rows)) if stored is None else stored - self._centre()
        steps, kept = transitions_at(self._replay.buffer, rows), self._replay.extra("kept", rows)
        return self._runner.recompute(steps, kept) - self._centre()

    def _action_bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        if not isinstance(self.action_space, spaces.Box):
            return None
        low, high = self.action_space.low.ravel(), self.action_space.high.ravel()
        if self._main.acts_squashed:
            return -np.ones_like(low), np.ones_like(low)
        low, high = (np.where(np.abs(bound) < UNBOUNDED, bound, np.nan) for bound in (low, high))
        low = np.where(np.isnan(low), np.fmin(high - 2, -1), low)  # where bounds say nothing, what a new policy covers
        return low, np.where(np.isnan(high), np.maximum(low + 2, 1), high)

    def _memories(self) -> dict[str, Any]:
        return {
            **super()._memories(),
            "best_episodes": self._best,
            "frontier": self._frontier,
            "state_keys": self._state_keys,
            "payments": self._payments,
            "standings": self._standings,
            "auto_weight": self._auto_weight,
        }

    def _restart(self, raw_observations: Observations) -> None:
        self._storage.follow(self.env, self._vec_normalize_env, self.observation_space)
        self._episodes = EpisodeLog(self.n_envs, self._state_keys, steps_kept(self.observation_space, self.n_envs))
        if self._replay is not None:
            self._replay.cut()
        if self._runner and isinstance(self._explorer, OffPolicy):
            self._runner.start_keeping()
        self._payments.restart(self.n_envs)
        self._behaviour.restart(raw_observations)
        super()._restart(raw_observations)

    def _begin_episodes(self, envs: list[int], raw_observations: Observations) -> None:
        self._behaviour.begin_episodes(envs, raw_observations)
        if self.action_noise is not None:
            self._vectorized_noise().reset(envs)

    def _exploiting(self) -> np.ndarray:
        return self._behaviour.exploits

    def _act(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        actions, log_probs = self._behaviour.act(observations, self._explorer.network, self._main.network)
        if self.action_noise is not None:
            space: Any = self.action_space
            with self._random:
                noise = self._vectorized_noise()()
            actions = actions + (noise * (space.high - space.low) / 2).reshape(actions.shape).astype(np.float32)
        return actions, log_probs

    def _vectorized_noise(self) -> VectorizedActionNoise:
        if not isinstance(self.action_noise, VectorizedActionNoise) or self.action_noise.n_envs != self.n_envs:
            noise: Any = getattr(self.action_noise, "base_noise", self.action_noise)
            self.action_noise = VectorizedActionNoise(noise, self.n_envs)
        return self.action_noise

    def _distribute(self, steps: Collected) -> None:
        seen, raw, log_probs, bonus, infos = steps
        outcomes = self._payments.add(raw)
        if self._state_keys.observe(raw):
            self._frontier.forget()
        if self.intrinsic_coef == "auto":
            self._auto_weight.observe(raw, seen.rewards, bonus, self._explorer.gamma, outcomes)
        intrinsic_coef, extrinsic_coef = self._coefs()
        shaped = replace(seen, rewards=extrinsic_coef * seen.rewards + intrinsic_coef * (bonus - self._centre()))
        self._explorer.observe(Rollout(shaped, log_probs, "vtrace" if self._behaviour.is_mixed else None))
        self._latest = Rollout(seen, log_probs, getattr(self, "correction", None))
        self._main.observe(self._latest)

        stored = self._storage.steps(seen, raw)
        if self._replay is not None:
            extras: dict[str, np.ndarray] = {}
            if self._runner and self._runner.keeps:
                extras = {"kept": self._runner.kept} if self._storage.space == self._reward_space else {"bonus": bonus}
            self._replay.add(replace(stored, actions=raw.actions), infos, **extras)
        episodes = list(self._episodes.add(stored, raw))
        for episode in episodes if self.imitation_coef else ():
            self._best.add(episode, self.imitation_steps)
        self._behaviour.see(outcomes, episodes)

    def _update_beside(self, learner: Learner) -> None:
        """The explorer trains only as often as it is likely to act."""
        self._explorers_credit += 1 - self._standings.share_alone * (self.exploiter_share == "auto")
        if self._explorers_credit > 0:
            self._explorers_credit -= 1
            learner.update()
        else:
            learner.skip()

    @th.no_grad()
    def _record_details(self, is_last: bool = False) -> None:
        super()._record_details(is_last)
        self.logger.record("decoupling/exploiter_alone", self._standings.share_alone * (self.exploiter_share == "auto"))
        self.logger.record("decoupling/pull", self._pull())
        if self._best.kept:
            self.logger.record("decoupling/best_return", self._best.kept[0]["task_return"])
        if self._latest:
            steps, exploiter, explorer = self._latest.steps, self._main, self._explorer
            own, other = (learner.inputs(flatten(steps.observations)) for learner in (exploiter, explorer))
            log_probs = exploiter.network.log_probs(own, exploiter.action_tensor(flatten(steps.actions)))
            rho = ratios(as_array(log_probs) - self._latest.log_probs.ravel())
            self.logger.record("decoupling/importance_weight_mean", float(rho.mean()))
            self.logger.record("decoupling/importance_weight_max", float(rho.max()))
            if self._are_comparable:
                self.logger.record("decoupling/kl", kl(exploiter.choices(own), explorer.choices(other)).mean().item())

    def save_exploiter(self, path: File) -> None:
        """Write a file that the stock algorithm's ``load`` opens, also where this package is not installed."""
        self._main.save(path)
