"""The training loop: step until some learner's update is due, and hand the steps over."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from sb3_derl.algorithms.collector import Collector
from sb3_derl.algorithms.method import Method, Parts
from sb3_derl.common.arrays import Observations
from sb3_derl.diagnostics.watch import Watch
from sb3_derl.learning.networks.base import Actor
from sb3_derl.sb3_compat.action_noise import ModelNoise
from sb3_derl.sb3_compat.episode_infos import EpisodeInfos
from sb3_derl.sb3_compat.mirrors import ShownSettings
from sb3_derl.sb3_compat.step_locals import StepLocals


class Loop:
    """:param model: has the environments, and SB3's counters, which this keeps as SB3's own loops do.
    :param watch: keeps the run's record. It is only told what happens.
    """

    def __init__(self, model: Any, parts: Parts, method: Method, settings: ShownSettings, watch: Watch) -> None:
        self._model = model
        self._parts = parts
        self._method = method
        self._settings = settings
        self._watch = watch
        self._noise = ModelNoise(model, parts.random)
        self.infos = EpisodeInfos(model)
        self.collector: Collector | None = None
        self._last_obs_as_left: Observations = None
        #: The share of the present call of ``learn`` that remained when the round began, or ``None`` outside one.
        self.call_remaining: float | None = None

    def run(self, callback: BaseCallback | None, shown: StepLocals, log_interval: int | None) -> None:
        """Collect and train in rounds, until the model's steps are spent or a callback asks to stop."""
        model, main = self._model, self._parts.main
        first_step, last_step = model.num_timesteps, model._total_timesteps
        iteration = 0
        logged_at = self._log_clock(iteration)
        self._watch.listen(model.logger)
        try:
            while model.num_timesteps < last_step:
                self.call_remaining = (last_step - model.num_timesteps) / (last_step - first_step)
                if not self._collect_round(callback, shown):
                    break
                iteration += 1
                shown["iteration"] = iteration
                if log_interval and self._log_clock(iteration) - logged_at >= log_interval:
                    logged_at = self._log_clock(iteration)
                    model.dump_logs(iteration)
                if (arguments := main.take_due()) is not None:
                    model.train(**arguments)
        except BaseException:
            model._last_obs = self.collector = None  # a step may be half recorded, so the next call starts anew
            raise
        finally:
            self.call_remaining = None
            self._watch.stop_listening(model.logger)
        self._parts.coverage.catch_up()

    def _log_clock(self, iteration: int) -> int:
        """``log_interval`` counts what the stock algorithm's does."""
        return iteration if self._parts.main.is_on_policy else self._model._episode_num

    def _collect_round(self, callback: BaseCallback | None, shown: StepLocals) -> bool:
        """Collect until the main learner's update is due. False if a callback asked to stop."""
        main, learners = self._parts.main, self._parts.learners.values()
        main.begin_rollout()
        if callback:
            callback.on_rollout_start()
        self._settings.adopt()
        self._current_collector()
        shown.begin_round(self._model)
        while main.steps_wanted():
            count = max(min(learner.steps_wanted() for learner in learners), 1)
            goes_on = self._collect(callback, shown, count)
            self._method.train_others(is_round_over=not main.steps_wanted())
            if not goes_on:
                return False
        main.end_rollout()
        if callback:
            callback.on_rollout_end()
        return True

    def _collect(self, callback: BaseCallback | None, shown: StepLocals, count: int) -> bool:
        """Take up to ``count`` steps. False if a callback asked to stop."""
        model, main, learners = self._model, self._parts.main, self._parts.learners.values()
        collector = self._current_collector()
        recorder = collector.recorder
        attributes = vars(model)  # at every step, the model's `__setattr__` would cost as much as the policy
        for learner in learners:
            learner.network.prepare()
        with_sde = [learner for learner in learners if learner.algorithm.use_sde]
        goes_on = True
        for _ in range(count):
            for learner in with_sde:
                learner.renew_noise(len(collector))
            decision = self._method.act(collector)
            if model.action_noise is not None:
                decision = decision._replace(actions=decision.actions + self._noise.draw())
            actions = self._within_bounds(decision.actions)

            self.infos.roles = decision.roles
            result = collector.step(actions)
            attributes["num_timesteps"] += model.n_envs
            if callback:  # the step is recorded afterwards, so that edits in place count
                self.infos.label(result[3])
                shown.show(model, main, collector.present(), collector.actors[main.network.role], decision, actions)
                goes_on = shown.call(callback, model.env, result)
            ended = collector.record(decision, actions, result, model.num_timesteps)
            if self._watch.peeks:
                self._watch.peek()

            was_reset = model._last_obs is not self._last_obs_as_left
            if not was_reset:
                attributes["_last_obs"] = self._last_obs_as_left = recorder.observations
            attributes["_last_episode_starts"] = collector.episode_starts
            if ended:
                self.infos.add(ended, result[3])
                attributes["_episode_num"] += len(ended)
                self._noise.reset(ended)
                self._method.begin_episodes(ended)
            if was_reset or not goes_on:
                break
            if callback and main.is_watched:
                self.hand_over()
        self.hand_over()
        return goes_on

    def _within_bounds(self, actions: np.ndarray) -> np.ndarray:
        space, main = self._model.action_space, self._parts.main
        if not isinstance(space, spaces.Box):
            return actions
        actions = actions.reshape(-1, *space.shape)
        if main.acts_squashed:
            return main.policy.unscale_action(actions)
        return np.minimum(np.maximum(actions, space.low), space.high)

    def _current_collector(self) -> Collector:
        """A new one if the environments were reset or replaced, by ``learn`` or by a callback."""
        model, parts = self._model, self._parts
        if model._last_obs is None:
            model._last_obs = model.env.reset()
        if self.collector is None or model._last_obs is not self._last_obs_as_left:
            actors = {role: Actor(own.network, model.n_envs, parts.random) for role, own in parts.learners.items()}
            self.collector = Collector(model.env, model._last_obs, model.num_timesteps, self._method.uses_masks, actors)
            model._last_obs = self._last_obs_as_left = self.collector.recorder.observations
            self._watch.start(model.env)
            if parts.runner:
                parts.runner.restart()
            self._method.restart(self.collector)
        return self.collector

    def expect_a_reset(self) -> None:
        """Some environments return the same array from a reset, which would then go unnoticed."""
        self._last_obs_as_left = None

    def hand_over(self) -> None:
        """Give the learners the steps recorded so far."""
        if self.collector is None or not len(self.collector):
            return
        self.synchronize()
        steps = self.collector.take()
        self._watch.add(steps.raw, steps.infos, *self._method.observe(steps))

    def synchronize(self) -> None:
        """Bring the learners up to the model's settings and clock."""
        model = self._model
        self._settings.adopt()
        model._update_current_progress_remaining(model.num_timesteps, max(model._total_timesteps, 1))
        for learner in self._parts.learners.values():
            learner.follow(model.num_timesteps, model._current_progress_remaining, model.logger)
