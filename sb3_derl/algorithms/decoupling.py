"""Decoupled RL (Schäfer et al., 2021): an explorer chases the bonus, and an exploiter learns the task from its data.

The loop calls :meth:`Decoupling.begin_episodes`, :meth:`~Decoupling.act`, :meth:`~Decoupling.observe` and
:meth:`~Decoupling.train_others`, and then updates the exploiter.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_derl.algorithms.collector import Collected, Collector
from sb3_derl.algorithms.head_start import HeadStart
from sb3_derl.algorithms.method import Method, Outcome, Parts
from sb3_derl.data.episodes import Episode, EpisodeLog, Role, steps_kept
from sb3_derl.data.own_steps import OwnSteps
from sb3_derl.data.replay import Replay
from sb3_derl.data.rollout import Rollout
from sb3_derl.data.sampling import Shaping
from sb3_derl.data.storage_view import StorageView
from sb3_derl.data.successes import Successes
from sb3_derl.data.transitions import Transitions, chosen_steps
from sb3_derl.diagnostics.comparison import compare_policies
from sb3_derl.exploration.behaviour import Behaviour, Decision
from sb3_derl.exploration.config import DecouplingConfig
from sb3_derl.exploration.extended_actions import ExtendedActions
from sb3_derl.exploration.frontier import HISTORY, Frontier
from sb3_derl.exploration.reward_mix import RewardMix, RewardWeights
from sb3_derl.exploration.scheduler import Scheduler
from sb3_derl.exploration.task_change import TaskChange
from sb3_derl.learning.config import OffPolicyConfig
from sb3_derl.learning.divergence import Divergence
from sb3_derl.learning.off_policy import OffPolicyLearner
from sb3_derl.learning.on_policy import OnPolicyLearner
from sb3_derl.learning.self_imitation import SelfImitation
from sb3_derl.states.places import Places

_FOR_EXPLORING = ("intrinsic_coef", "extrinsic_coef", "exploiter_share", "frontier_share", "repeat_prob")


class Decoupling(Method):
    """:param storage: says in what form steps are kept for later.
    :param replay: shared by the off-policy learners, if there are any.
    """

    def __init__(self, config: DecouplingConfig, parts: Parts, storage: StorageView, replay: Replay | None) -> None:
        self.config = config
        self.parts = parts
        self.storage = storage
        self.replay = replay
        self.explorer = explorer = parts.learners["explorer"]
        self.exploiter = exploiter = parts.main
        self.uses_masks = config.use_masking
        space, n_envs, random = exploiter.policy.action_space, exploiter.algorithm.n_envs, parts.random

        self.places = Places(parts.coverage.encoder)
        self.successes = Successes()
        history = HISTORY if exploiter.network.is_recurrent else 1
        self.frontier = Frontier(config, self.places, space, random, history)
        extended = ExtendedActions(config, space, exploiter.acts_squashed, n_envs, random)
        self.scheduler = Scheduler(config, parts.coverage, self.successes, self.frontier.is_possible)
        self.behaviour = Behaviour(config, self.scheduler, [extended, self.frontier], space, n_envs, random)
        self.reward_mix = RewardMix(config)
        self.imitation = SelfImitation(config, self.successes, storage, self.places)
        self.task_change = TaskChange()

        explorer.terms.append(Divergence(config, "explorer_divergence_coef", exploiter.network))
        exploiter.terms.append(Divergence(config, "exploiter_divergence_coef", explorer.network))
        self.head_start = HeadStart(exploiter, storage, replay, config.use_masking)
        exploiter.teacher = self.imitation
        if isinstance(explorer, OffPolicyLearner):
            explorer.shaping = self._shaping
        self._own_steps = OwnSteps(n_envs)
        self._explorer_updates_owed = 0.0
        #: The last steps that the exploiter was given.
        self.latest: Rollout | None = None

    def begin_episodes(self, envs: list[int]) -> None:
        """The scheduler chooses who acts in each."""
        self.behaviour.begin_episodes(envs)

    def act(self, collector: Collector) -> Decision:
        """Each action comes with its probability under whoever chose it, which the exploiter corrects for."""
        explorer, exploiter = collector.actors["explorer"], collector.actors["exploiter"]
        seen, raw = collector.observations, collector.recorder.raw_observations
        return self.behaviour.act(seen, raw, collector.episode_starts, explorer, exploiter)

    def observe(self, steps: Collected) -> Outcome:
        rollout, raw = steps.rollout, steps.raw
        exploits = np.array([[role.exploits for role in roles] for roles in steps.roles])

        # Count the states reached, which gives each step its bonus.
        bonus = self.parts.bonus(steps)

        # Keep rare successes for the exploiter to imitate, and what each action led to for the frontier.
        stored = self.storage.steps(rollout.steps, raw)
        episodes = self._episodes.add(stored, raw, steps.infos, steps.roles, bonus)
        if episodes:
            self.successes.observe(episodes, self.config.exploiter_share != 0, self.scheduler.learning() == 1)
            self.behaviour.see(episodes)
        self.imitation.observe(exploits.size)

        # The explorer gets the bonus. By default it gets no task reward, so that no small reward can trap it.
        self.reward_mix.observe(raw, rollout.steps.rewards, bonus, self.explorer.config.gamma)
        weights = self._reward_weights()
        shaped = weights.extrinsic * rollout.steps.rewards + weights.intrinsic * (bonus - weights.centre)
        self._give_to_explorer(rollout.with_rewards(shaped), ~exploits)

        # The exploiter gets the task's reward alone.
        self._give_to_exploiter(rollout, steps.roles)
        if self.replay is not None:
            self._store(self.replay, stored, steps, bonus, exploits)

        self.head_start.observe(bonus.size, episodes)
        self.keep(self.head_start.reminders(self.places.version))
        if episodes:
            self.head_start.try_a_new_clone(self.successes)

        # Explore less while the exploiter's own episodes teach it, and more while they don't and new states turn up.
        self.scheduler.observe(episodes)
        clock = self.parts.coverage.steps

        for episode in episodes:
            if episode.role.is_exploiters_own and self.task_change.observe(episode.task_return, clock):
                self._forget_the_task()
        return Outcome(episodes, bonus, weights.intrinsic, exploits)

    def keep(self, episodes: list[Episode]) -> None:
        """Demonstrations: a demonstrator is one more explorer."""
        self.successes.observe(episodes)
        self.behaviour.see(episodes)

    def train_others(self, is_round_over: bool) -> None:
        """Update the explorer, if that is due."""
        explorer, config = self.explorer, self.exploiter.config
        # A robot that trains between episodes cannot wait for an update in the middle of one.
        by_episodes = isinstance(config, OffPolicyConfig) and config.train_freq.unit == TrainFrequencyUnit.EPISODE
        if explorer.steps_wanted() or (by_episodes and not is_round_over):
            return
        # An explorer trains less when it acts less. An on-policy one does so by having fewer steps.
        self._explorer_updates_owed += 1 if isinstance(explorer, OnPolicyLearner) else self.scheduler.explorer_effort
        if self._explorer_updates_owed <= 0:
            explorer.skip()
            return
        self._explorer_updates_owed -= 1
        if (arguments := explorer.take_due()) is not None:
            explorer.update_learning_rate()
            explorer.train(**arguments)
            explorer.begin_rollout()  # no callback reads its steps, and they may be pictures

    def _forget_the_task(self) -> None:
        """It has changed, so what was tried and what paid no longer hold."""
        for memory in (
            self.successes,
            self.frontier,
            self.parts.coverage,
            self.scheduler,
            self.replay,
            self.head_start,
        ):
            if memory is not None:
                memory.forget()

    def _give_to_exploiter(self, rollout: Rollout, roles: list[tuple[Role, ...]]) -> None:
        """By default an on-policy exploiter learns from the episodes that it had to itself, as it would alone."""
        is_left_out = rollout.is_left_out
        if self.config.correction == "auto" and self.config.exploiter_share != 0 and self.exploiter.is_on_policy:
            # After an extended action, its own steps are in states that it would never reach, and swamp the others.
            is_left_out = ~np.array([[role.is_exploiters_own for role in step] for step in roles])
        self.latest = replace(rollout, correction=self._correction, is_left_out=is_left_out)
        self.exploiter.observe(self.latest)
        if self.successes.is_on_trial and is_left_out.any():  # its scales must fit the successes that it copies
            self.exploiter.count(chosen_steps(rollout.steps, is_left_out))

    @property
    def _correction(self) -> str | None:
        if self.config.correction != "auto":
            return self.config.correction
        return "selective" if self.config.exploiter_share == 0 else "unbiased"

    def _give_to_explorer(self, rollout: Rollout, is_own: np.ndarray) -> None:
        rollout = replace(rollout, correction="vtrace" if self.behaviour.is_mixed else None)
        if isinstance(self.explorer, OffPolicyLearner) or not self.behaviour.has_exploited:
            self.explorer.observe(rollout)
            return
        # An on-policy explorer learns badly from a batch in which many steps are the exploiter's.
        for complete in self._own_steps.add(rollout, is_own, self.explorer.config.n_steps):
            self.explorer.observe(complete)

    def _store(
        self, replay: Replay, stored: Transitions, steps: Collected, bonus: np.ndarray, exploits: np.ndarray
    ) -> None:
        """The replay holds task rewards. An off-policy explorer works out its bonus when it draws a step."""
        runner, rollout = self.parts.runner, steps.rollout
        extras: dict[str, np.ndarray] = {}
        if runner and runner.keeps:
            extras = {"kept": runner.kept} if self.storage.is_for_rewards else {"bonus": bonus}
        if isinstance(self.exploiter, OffPolicyLearner) and self.exploiter.cuts_returns:
            # Only the greedy action can have more than half of the probability.
            extras["is_greedy"] = exploits & ~rollout.is_scripted & (rollout.log_probs > np.log(0.5))
        replay.add(replace(stored, actions=steps.raw.actions), steps.infos, **extras)

    def _reward_weights(self) -> RewardWeights:
        return self.reward_mix.weights(self.explorer.progress_remaining)

    def _shaping(self) -> Shaping:
        runner = self.parts.runner
        return Shaping(runner.recompute if runner else None, *self._reward_weights())

    def bonus_weight(self) -> float:
        return self._reward_weights().intrinsic

    def restart(self, collector: Collector) -> None:
        recorder, space = collector.recorder, self.exploiter.policy.observation_space
        n_envs = self.exploiter.algorithm.n_envs
        self.storage.follow(recorder.normalizer, space, recorder.observations)
        self._episodes = EpisodeLog(n_envs, steps_kept(space, n_envs))
        if self.replay is not None:
            self.replay.cut()
        if self.parts.runner and isinstance(self.explorer, OffPolicyLearner):
            self.parts.runner.start_keeping()
        self.reward_mix.restart()
        self.behaviour.restart()
        self.exploiter.restart()
        # The explorer keeps its steps, or in a loop of short calls of `learn` it would never have enough.
        self.explorer.cut()

    def memories(self) -> dict[str, Any]:
        return {
            "scheduler": self.scheduler,
            "bonus_scale": self.reward_mix.scale,
            "task_change": self.task_change,
            "places": self.places,
            "frontier": self.frontier,
            "head_start": self.head_start,
            "best_episodes": self.successes,
        }

    def record(self, logger: Logger) -> None:
        logs = {"pull": self.config.exploiter_divergence_coef, "exploiter_alone": self.scheduler.share_alone}
        if self.head_start.guide.network:
            logs["guide_weight"] = self.head_start.guide.weight
        if self.successes.episodes:
            logs |= {"best_return": self.successes.best_return, "shortfall": self.successes.shortfall}
        if self.latest:
            logs |= compare_policies(self.exploiter.network, self.explorer.network, self.latest.last_part())
        for name, value in logs.items():
            logger.record(f"decoupling/{name}", value)

    def facts(self) -> dict[str, Any]:
        config, runner, weights = self.config, self.parts.runner, self._reward_weights()
        changed = {name: "auto" for name in _FOR_EXPLORING if getattr(config, name) != "auto"}
        if not runner or runner.name != "adaptive_count":
            changed = {"intrinsic_reward": "auto", **changed}
        chosen = {
            "intrinsic_reward": runner and runner.name,
            "intrinsic_coef": weights.intrinsic,
            "extrinsic_coef": weights.extrinsic,
            "correction": self._correction,
            "scale_inputs": "by running statistics" if self.exploiter.network.input_scaling else "none",
            **self.scheduler.chosen(),
        }
        facts = {"decoupled": True, "automatic": config.intrinsic_coef == "auto", "changed": changed, "chosen": chosen}
        return {**facts, "demonstrated_return": self.head_start.demonstrated_return}
