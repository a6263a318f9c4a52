"""The collection loop that every algorithm shares."""

import inspect
import warnings
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import configure_logger, obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_derl.algorithms.base import Algorithm
from sb3_derl.algorithms.step_locals import StepLocals
from sb3_derl.common.arrays import Observations
from sb3_derl.common.masks import checked_masks, with_masks
from sb3_derl.data.recorder import Recorder, raw_observation_space
from sb3_derl.data.transitions import Transitions
from sb3_derl.diagnostics.diagnosis import STATE
from sb3_derl.diagnostics.watch import Watch
from sb3_derl.learning.actor_critic import ActorCritic
from sb3_derl.learning.learner import Learner
from sb3_derl.learning.off_policy import OffPolicy
from sb3_derl.rewards.runner import coefs


class Collected(NamedTuple):
    """The latest steps: as the agent saw and drew them, with any masks, and as they were before ``VecNormalize``."""

    seen: Transitions
    raw: Transitions
    log_probs: np.ndarray
    bonus: np.ndarray
    infos: list[Any]


class CollectingAlgorithm(Algorithm):
    """Steps the environments, computes the bonus, and feeds one or two learners."""

    _recorder: Recorder | None = None
    _masks: np.ndarray | None = None
    _stands_at: Observations = None  # ``_last_obs``, as we left it

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in vars(cls).keys() & {"collect_rollouts", "_sample_action", "_store_transition"}:
            raise TypeError(f"{cls.__name__} overrides {name}, which is never called here. Use a callback instead.")

    @abstractmethod
    def _act(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        """An action for each environment, flat and unclipped, and its log-probability."""

    @abstractmethod
    def _distribute(self, steps: Collected) -> None:
        """Give the learners the latest steps."""

    def _begin_episodes(self, envs: list[int], raw_observations: Observations) -> None:
        """These environments are about to take an episode's first step."""

    def _restart(self, raw_observations: Observations) -> None:
        """The environments were reset, so the next steps do not follow on from the last."""
        for learner in self._learners.values():
            learner.restart()
        if self._runner:
            self._runner.restart()

    def _build(self) -> None:
        super()._build()
        self._watch = Watch(self._reward_space, self.n_envs)

    def _memories(self) -> dict[str, Any]:
        return {STATE: self._watch}

    @property
    def exploration_state(self) -> Any:
        """What :func:`sb3_derl.diagnose` reads."""
        return self._watch

    def _coefs(self) -> tuple[float, float]:
        """The present weights of the bonus and of the task reward."""
        return coefs(self, self._current_progress_remaining)

    def _update_beside(self, learner: Learner) -> None:
        """A learner other than the main one is due."""
        learner.update()

    def _exploiting(self) -> np.ndarray | None:
        """The environments in which the exploiter is acting, if there is one."""
        return None

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._stands_at = None

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = -1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train, as in SB3. ``log_interval`` is by default the stock algorithm's; ``None`` logs nothing."""
        if log_interval == -1:
            log_interval = inspect.signature(self.main_class.stock.learn).parameters["log_interval"].default
        if self.env is None:
            raise ValueError("This model has no environment to learn in. Pass env to load(), or call set_env().")
        if raw_observation_space(self.env) != self._reward_space and self._runner:
            raise ValueError(
                f"The reward was built for {self._reward_space}, and would now see {raw_observation_space(self.env)}"
            )
        self._check_masking(self.env)
        is_watched = bool(callback) or progress_bar
        if reset_num_timesteps:
            self._stands_at = None
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name or type(self).__name__, progress_bar
        )
        if self._runner:
            self._runner.announce(self.logger, self.verbose)
        self._watch.facts = {"decoupled": len(self._learners) > 1, "algorithm": type(self).__name__}
        self._watch.facts |= {
            "learning_rate": self._main.lr_schedule(1),
            **(self._runner.facts() if self._runner else {}),
        }
        iteration, logged_at = 0, self._log_clock(0)
        shown = StepLocals(locals())
        callback.on_training_start(shown, globals())
        for learner in self._learners.values():
            learner.inspect()
        self._tell_time()
        try:
            while self.num_timesteps < total_timesteps and self._collect_round(callback if is_watched else None, shown):
                shown["iteration"] = iteration = iteration + 1
                if log_interval and self._log_clock(iteration) - logged_at >= log_interval:
                    logged_at = self._log_clock(iteration)
                    self.dump_logs(iteration)
                if not isinstance(self._main, OffPolicy):
                    self.train()
                elif gradient_steps := self._main.take_due():
                    self.train(gradient_steps=gradient_steps, batch_size=self._main.batch_size)
        except BaseException:
            self._last_obs = self._recorder = None  # a step may be half recorded, so the next learn() starts anew
            raise
        self._record_details(is_last=True)
        callback.on_training_end()
        return self

    def train(self, gradient_steps: int = 1, batch_size: int = 64) -> None:
        """Update the main learner: on the rollout just collected, or for so many steps on the replay."""
        if not hasattr(self, "_logger"):
            self.set_logger(configure_logger(self.verbose))
            self._custom_logger = False
        self._tell_time()
        if isinstance(self._main, OffPolicy):
            self._main.train(gradient_steps, batch_size)
        elif self._main.steps_wanted():
            raise ValueError("train() needs a whole rollout. Call learn(), which collects one for each update.")
        else:
            self._main.update()

    def _check_masking(self, env: VecEnv) -> None:
        try:
            has_masks = env.has_attr("action_masks")
        except (AttributeError, NotImplementedError, TypeError):  # other libraries' VecEnvs
            has_masks = False
        if self.use_masking and not has_masks:
            raise ValueError("use_masking=True needs an environment with an action_masks() method")
        if has_masks and not self.use_masking:
            remedy = "Pass use_masking=True." if "use_masking" in self._setting_names else "Use DePPO for those."
            warnings.warn(f"The environment has action_masks(), which will be ignored. {remedy}", stacklevel=3)

    def _read_masks(self, env: VecEnv) -> np.ndarray | None:
        if not self.use_masking:
            return None
        return checked_masks(env.env_method("action_masks"), self.action_space, self.n_envs)

    def _tell_time(self) -> None:
        self._update_current_progress_remaining(self.num_timesteps, max(self._total_timesteps, 1))
        for learner in self._learners.values():
            learner.follow(self.num_timesteps, self._current_progress_remaining, self.logger)

    def _log_clock(self, iteration: int) -> int:
        """What ``log_interval`` counts: rollouts, or for an off-policy algorithm episodes."""
        return self._episode_num if isinstance(self._main, OffPolicy) else iteration

    def _catch_up(self) -> None:
        """Start anew if the environments were reset or replaced, by ``learn`` or by a callback."""
        assert self.env is not None
        if self._last_obs is None:
            self._last_obs = self.env.reset()
        if self._recorder is None or self._last_obs is not self._stands_at:
            self._recorder = Recorder(self.env, self._last_obs, self.num_timesteps)
            self._last_obs = self._stands_at = self._recorder.observations
            self._masks = self._read_masks(self.env)
            self._pending: list[tuple[np.ndarray, np.ndarray, Any, Any]] = []
            self._watch.start(self.env)
            self._restart(self._recorder.raw_observations)

    def _collect_round(self, callback: BaseCallback | None, shown: StepLocals) -> bool:
        """Collect until the main learner's update is due. The others train on their own cadence meanwhile."""
        main, learners = self._main, self._learners.values()
        main.begin_rollout()
        if callback:
            callback.on_rollout_start()
        self._catch_up()
        self._round_start = self.num_timesteps, self._episode_num
        while main.steps_wanted():
            go_on = self._collect(callback, shown, max(min(learner.steps_wanted() for learner in learners), 1))
            for learner in learners:
                if learner is not main and not learner.steps_wanted():
                    self._update_beside(learner)
            if not go_on:
                return False
        main.end_rollout()
        if callback:
            callback.on_rollout_end()
        return True

    def _collect(self, callback: BaseCallback | None, shown: StepLocals, count: int) -> bool:
        """Take up to ``count`` steps, during which no learner changes. False if a callback asked to stop."""
        self._catch_up()
        env, recorder, pending = self.env, self._recorder, self._pending
        assert env is not None and recorder is not None
        for learner in self._learners.values():
            learner.network.prepare()
        noisy = [learner for learner in self._learners.values() if learner.use_sde]
        is_box, peeks, go_on = isinstance(self.action_space, spaces.Box), self._watch.peeks, True
        for _ in range(count):
            for learner in noisy:
                learner.renew_noise(len(pending))
            masks, exploiting = self._masks, self._exploiting()
            actions, log_probs = self._act(with_masks(self._last_obs, masks))
            clipped_actions = self._within_bounds(actions) if is_box else actions
            new_obs, rewards, dones, infos = result = env.step(clipped_actions)
            self.num_timesteps += self.n_envs
            if callback:
                go_on = self._call_back(callback, shown, actions, log_probs, clipped_actions, result)
            ended = recorder.add(clipped_actions, new_obs, rewards, dones, infos, self.num_timesteps)
            pending.append((actions, log_probs, exploiting, masks))
            if peeks:
                self._watch.peek()
            is_undisturbed = self._last_obs is self._stands_at
            if is_undisturbed:
                self._last_obs = self._stands_at = recorder.observations
            self._last_episode_starts = dones
            if masks is not None:
                self._masks = self._read_masks(env)
            if ended:
                self._update_info_buffer(infos, dones)
                self._episode_num += len(ended)
                self._begin_episodes(ended, recorder.raw_observations)
            if not (go_on and is_undisturbed):
                break
            if callback and self._main.is_watched:
                self._flush()
        self._flush()
        return go_on

    def _call_back(self, callback: BaseCallback, shown: StepLocals, *step: Any) -> bool:
        """Show the step under the stock algorithm's names. It is recorded afterwards, so edits in place count."""
        actions, log_probs, clipped, (new_obs, rewards, dones, infos) = step
        main, before = self._main, self._last_obs
        steps = (self.num_timesteps - self._round_start[0]) // self.n_envs
        names = {"env": self.env, "new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}
        if isinstance(main, OffPolicy):
            names.update(actions=clipped, train_freq=main.train_freq, learning_starts=main.learning_starts)
            names.update(num_collected_steps=steps, num_collected_episodes=self._episode_num - self._round_start[1])
            names.update(action_noise=self.action_noise)
            scale = self.policy.scale_action if isinstance(self.action_space, spaces.Box) else np.copy
            shown.makers = {
                "replay_buffer": partial(getattr, self, "replay_buffer"),
                "buffer_actions": partial(scale, clipped),
            }
        else:
            names.update(actions=actions.reshape(clipped.shape), clipped_actions=clipped)
            names.update(n_steps=steps - 1, n_rollout_steps=main.n_steps)
            shown.makers = {
                "rollout_buffer": partial(getattr, self, "rollout_buffer"),
                "obs_tensor": partial(obs_as_tensor, before, self.device),
                "values": partial(self._task_values, before),
                "log_probs": partial(th.as_tensor, log_probs, device=self.device),
            }
        shown.made = {}
        callback.update_locals(names)
        go_on = callback.on_step()
        if "values" in shown.made and not th.allclose(shown.made["values"], self._shown_values):
            raise ValueError("locals['values'] was edited, but values are computed anew for each update")
        return go_on

    def _task_values(self, observations: Observations) -> th.Tensor:
        assert isinstance(self._main, ActorCritic)
        self._shown_values = th.as_tensor(self._main.values(observations)[:, :1], device=self.device)
        return self._shown_values.clone()

    def _flush(self) -> None:
        """Hand the steps recorded so far to the learners."""
        if self._recorder is None or not self._pending:
            return
        actions, log_probs, roles, masks = zip(*self._pending, strict=True)
        self._pending.clear()
        self._tell_time()
        seen, raw = self._recorder.take()
        bonus = np.zeros_like(raw.rewards)
        if self._runner:
            self._runner.gamma = self._main.gamma
            bonus = self._recorder.blank(self._runner.bonus(raw))
        infos = self._recorder.taken_infos
        if isinstance(self.action_space, spaces.Box):
            seen = replace(seen, actions=np.array(actions))
        if self._masks is not None:
            # The mask of an episode's last observation is gone with the reset. The one before it stands in.
            before = np.array(masks)
            after = np.where(seen.dones[..., None], before, np.array([*masks[1:], self._masks]))
            masked = with_masks(seen.observations, before), with_masks(seen.next_observations, after)
            seen = replace(seen, observations=masked[0], next_observations=masked[1])
        self._distribute(Collected(seen, raw, np.array(log_probs), bonus, infos))
        self._watch.add(raw, infos, bonus, self._coefs()[0], None if roles[0] is None else roles)

    @property
    def rollout_buffer(self) -> Any:
        """The main learner's rollout so far, as in SB3. Edits to its rewards, advantages and returns count."""
        if not isinstance(self._main, ActorCritic):
            raise AttributeError(f"{type(self).__name__} has no rollout_buffer")
        self._flush()
        return self._main.rollout_buffer

    @rollout_buffer.setter
    def rollout_buffer(self, buffer: Any) -> None:
        raise ValueError("rollout_buffer cannot be replaced. To change its length, set n_steps.")

    def _within_bounds(self, actions: np.ndarray) -> np.ndarray:
        space: Any = self.action_space
        actions = actions.reshape(-1, *space.shape)
        return self.policy.unscale_action(actions) if self._main.acts_squashed else actions.clip(space.low, space.high)

    def _record_details(self, is_last: bool = False) -> None:
        self._watch.record(self.logger, self._total_timesteps, is_last)
        for learner in self._learners.values():
            learner.record_details()
        if self._runner:
            self._runner.record(self.logger, self._coefs()[0])

    def dump_logs(self, iteration: int = 0) -> None:
        self._tell_time()
        self._record_details()
        if isinstance(self._main, OffPolicy):
            self.logger.record("time/episodes", self._episode_num, exclude="tensorboard")
        OnPolicyAlgorithm.dump_logs(self, iteration)  # type: ignore[arg-type]
