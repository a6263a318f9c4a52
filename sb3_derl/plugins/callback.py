"""An intrinsic reward as an SB3 callback."""

from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, is_vecenv_wrapped

from sb3_derl.common.checks import or_auto, switch
from sb3_derl.common.settings import names_mistakes
from sb3_derl.plugins.fresh import FreshSampler, mark_an_old_buffer, note_stored_bonuses, suits_fresh_bonuses
from sb3_derl.plugins.live_state import LiveState
from sb3_derl.plugins.shaper import Shaper, check_coefs
from sb3_derl.plugins.wrapper import VecIntrinsicReward
from sb3_derl.rewards import IntrinsicReward
from sb3_derl.rewards.registry import RewardChoice, checked_reward

_STATE = "intrinsic_reward_state"  # the model's attribute, and so a name in saved files
_BATCH = 512  # transitions scored at once on an on-policy host
#: DQN and SAC take rewards as they come, and a bonus that is sized to a smaller return is lost in their values' noise.
_LEAST_RETURN = 10.0


def shaper_of(model: Any) -> Shaper | None:
    """That of the callback which the model is now training with."""
    state = getattr(model, _STATE, None)
    return state.owner if isinstance(state, LiveState) and state.owner.is_in_use else None


class IntrinsicRewardCallback(BaseCallback):
    """Trains a stock algorithm on ``extrinsic_coef * reward + intrinsic_coef * bonus``.

    The reward's state lives on the model, so ``model.save`` keeps it and a new callback carries on from it.

    :param intrinsic_reward: a registered name, an ``IntrinsicReward`` subclass, or ``"auto"``.
    :param intrinsic_reward_kwargs: the reward's settings.
    :param intrinsic_coef: the weight of the bonus: a number, a function of the progress remaining, ``"lin_0.1"``, or
        ``"auto"``, which centres the bonus, sizes it to the task's recent returns, and fades it from 60% to 90% of the
        way through ``learn``.
    :param extrinsic_coef: the weight of the task reward. 0 gives pure curiosity.
    :param verbose: 1 prints what ``"auto"`` chose, as a verbose model does.
    :param fresh_bonus: for an off-policy algorithm, keep the bonus out of the replay buffer, and work it out when a
        batch is drawn. An episodic part stays as it was. ``"auto"`` does so under ``intrinsic_coef="auto"``, whose
        fading would not reach a stored bonus, wherever the buffer and the reward allow it. ``True`` is refused on a
        buffer that holds bonuses, and with rl-zoo's ``ParallelTrainCallback``.
    """

    #: The reward, once training has started.
    reward_module: IntrinsicReward | None

    @names_mistakes
    def __init__(
        self,
        intrinsic_reward: RewardChoice = "auto",
        intrinsic_reward_kwargs: dict[str, Any] | None = None,
        intrinsic_coef: float | str | Schedule = "auto",
        extrinsic_coef: float | Schedule = 1.0,
        verbose: int = 0,
        fresh_bonus: bool | str = "auto",
    ) -> None:
        super().__init__(verbose)
        self._reward = checked_reward(intrinsic_reward)
        self._reward_kwargs = intrinsic_reward_kwargs
        self.intrinsic_coef = intrinsic_coef
        self.extrinsic_coef = extrinsic_coef
        check_coefs(self)
        self._fresh_bonus = or_auto(switch)("fresh_bonus", fresh_bonus)
        self.reward_module = None

    def _init_callback(self) -> None:
        model, env = self.model, self.training_env
        host = type(model).__name__
        if hasattr(model, "reward_module"):
            raise ValueError(f"{host} computes its own bonus: pass it intrinsic_reward=... instead of this callback")
        if not isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm):
            raise ValueError(
                f"IntrinsicRewardCallback cannot work with {host}: it has no rollout or replay buffer that a "
                "callback could add a bonus to. Wrap the environment in VecIntrinsicReward instead."
            )
        if is_vecenv_wrapped(env, VecIntrinsicReward):
            raise ValueError("The environment is already a VecIntrinsicReward. To use two rewards, combine them: 'sum'")

        shaper = Shaper(env, self._reward, self._reward_kwargs, model.gamma, model.device, model.seed)
        previous = getattr(model, _STATE, None)
        live = previous.owner if isinstance(previous, LiveState) else None
        if live and live.fits(shaper):
            live.env, live.runner.gamma, shaper = env, shaper.runner.gamma, live
        elif live:
            live.runner.catch_up()
            shaper.load(live.state_dict(), host)
        elif previous is not None:
            shaper.load(previous, host)
            if isinstance(model, OffPolicyAlgorithm):
                mark_an_old_buffer(model.replay_buffer, previous)
        self._has_trained_plainly = previous is None and model._n_updates > 0
        self._shaper, shaper.is_in_use = shaper, True
        self._state = LiveState(shaper)
        setattr(model, _STATE, self._state)
        self.reward_module = shaper.runner.module

    def _on_training_start(self) -> None:
        model = self.model
        if getattr(model, _STATE) is not self._state:
            raise ValueError("A model takes one IntrinsicRewardCallback. To use two rewards, combine them: 'sum'")
        self._on_policy = isinstance(model, OnPolicyAlgorithm)
        self._owns_rewards = isinstance(self.training_env.unwrapped, DummyVecEnv | SubprocVecEnv)
        # Only a reset puts the model somewhere other than where the last recorded step left it.
        if model._last_obs is not self._shaper.last_observations:
            self._shaper.restart()
        self._shaper.start(model._last_obs, model.num_timesteps)
        self._shaper.runner.announce(self.logger, self.verbose or model.verbose)
        self._call_began = self._rollout_began = model.num_timesteps
        self._fades = self._shaper.is_whole_run(model._total_timesteps - model.num_timesteps)
        self._pending: list[np.ndarray] = []
        self._late: tuple[Any, int, np.ndarray] | None = None
        self._sampler: FreshSampler | None = None
        if isinstance(model, OffPolicyAlgorithm):
            if isinstance(vars(model.replay_buffer).get("sample"), FreshSampler):
                del vars(model.replay_buffer)["sample"]
            if self._is_fresh(model):
                self._sampler = FreshSampler(model.replay_buffer, self._shaper)
        # A bonus of that size must be gone by the end: neither stored, nor in a call that does not fade.
        self._shaper.least_return = _LEAST_RETURN if self._sampler and self._fades else 0.0

    def _is_fresh(self, model: OffPolicyAlgorithm) -> bool:
        trains_elsewhere = "train" in vars(model)
        if self._fresh_bonus == "auto":
            is_wanted = self.intrinsic_coef == "auto" and self._shaper.runner.can_recompute and not trains_elsewhere
            return is_wanted and suits_fresh_bonuses(model.replay_buffer, self._has_trained_plainly)
        if self._fresh_bonus and trains_elsewhere:
            raise ValueError(
                "fresh_bonus=True cannot work where `train` was replaced, as ParallelTrainCallback does: that "
                "trains on a copy of the replay buffer, which would have no bonus."
            )
        return self._fresh_bonus

    def _on_rollout_start(self) -> None:
        self._rollout_began = self.model.num_timesteps

    def _on_step(self) -> bool:
        self._add_late_change()
        step, recorder = self.locals, self._shaper.recorder
        actions = step.get("clipped_actions", step["actions"])
        self._shaper.last_observations = step["new_obs"]
        recorder.add(actions, step["new_obs"], step["rewards"], step["dones"], step["infos"], self.num_timesteps)
        if self._on_policy:
            self._shape_rollout(step["rollout_buffer"], step["rewards"])
        else:
            self._shape_step(step["rewards"], step["dones"])
        return True

    def _on_rollout_end(self) -> None:
        if self._add_late_change() and self._on_policy:
            step = self.locals
            last_values = step["last_values"] if "last_values" in step else step["values"]
            step["rollout_buffer"].compute_returns_and_advantage(last_values, step["dones"])

    def _add(self, rewards: np.ndarray, change: np.ndarray, buffer: Any) -> None:
        """Change this step's rewards. Whole numbers, or an array that the VecEnv keeps, are changed once stored."""
        if rewards.dtype.kind == "f" and self._owns_rewards:
            rewards += change
        else:
            self._late = buffer, buffer.pos, change

    def _add_late_change(self) -> bool:
        if self._late is None:
            return False
        buffer, position, change = self._late
        buffer.rewards[position] += change
        self._late = None
        return True

    def _on_training_end(self) -> None:
        self._shaper.is_in_use = False

    def _changes(self) -> tuple[np.ndarray, np.ndarray]:
        end = self.model._total_timesteps
        # By the start of the rollout, so that a call of one rollout keeps its bonus.
        call_remaining = (end - self._rollout_began) / max(end - self._call_began, 1) if self._fades else 1.0
        is_stored = not (self._on_policy or self._sampler)  # and so is added to the raw reward
        changes = self._shaper.changes(self, 1 - self.num_timesteps / end, call_remaining, is_stored)
        self._shaper.record(self.logger)
        return changes

    def _shape_rollout(self, buffer: Any, rewards: np.ndarray) -> None:
        """Score steps in batches, and add the bonuses on the rollout's last step: before the advantages."""
        is_last = buffer.pos == buffer.buffer_size - 1
        if is_last or len(self._shaper.recorder) * buffer.n_envs >= _BATCH:
            self._pending.append(self._changes()[0])
        if is_last:
            changes, self._pending = np.concatenate(self._pending), []
            buffer.rewards[: buffer.pos] += changes[:-1]
            self._add(rewards, changes[-1], buffer)

    def _shape_step(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        (change,), (raw_change,) = self._changes()
        if self._sampler:
            if self._sampler.buffer is not (buffer := self.locals["replay_buffer"]):
                self._sampler = FreshSampler(buffer, self._shaper)
            self._sampler.keep()
            return
        note_stored_bonuses(self.locals["replay_buffer"])
        normalizer = self._shaper.recorder.normalizer
        if normalizer is None:
            self._add(rewards, change, self.locals["replay_buffer"])
            return
        self._shaper.change_stored_reward(raw_change)
        if rewards.dtype.kind == "f":  # for other callbacks to see
            rewards += change
        if normalizer.training:
            # Replayed rewards are divided by the spread of these returns. For a sparse task reward alone
            # that is near 0, and every bonus would be clipped to the same value.
            normalizer.returns += raw_change * ~dones
