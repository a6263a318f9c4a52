"""Runs a reward on behalf of a host: the one implementation behind the algorithms and both plugins."""

import logging
import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.logger import Logger

from sb3_derl.common.arrays import join
from sb3_derl.common.checks import described, mapping, number, parameters, read_numbers, scheduled
from sb3_derl.common.returns import discounted_sum
from sb3_derl.data.transitions import Transitions, join_steps, take_steps
from sb3_derl.rewards.base import IntrinsicReward
from sb3_derl.rewards.registry import RewardChoice, auto_choice, checked_reward, is_built_in, name_of, resolve
from sb3_derl.saving.files import check_stamp, stamp, with_tensors, without_tensors
from sb3_derl.saving.migrations.rewards import reward_state

_KIND = "reward state"


def weight(name: str, value: Any) -> Any:
    """Check a number or a schedule."""
    scheduled(name, value, 1.0)
    return value


def coefs(host: Any, progress_remaining: float = 1.0) -> tuple[float, float]:
    """A host's weights for the bonus and for the task reward. Read each time, since a callback may change them."""
    return (
        scheduled("intrinsic_coef", host.intrinsic_coef, progress_remaining),
        scheduled("extrinsic_coef", host.extrinsic_coef, progress_remaining),
    )


def _with_numbers(reward: RewardChoice, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Stock rl-zoo passes ``1e-3`` as text. A user's own reward gets any other text as it is, such as ``"1.10"``."""
    if is_built_in(reward):
        return read_numbers(kwargs)
    return {k: v if isinstance(v, str) and "e" not in v.lower() else read_numbers(v) for k, v in kwargs.items()}


class RewardRunner:
    """Builds a reward, checks what it returns, trains it on its own cadence, and saves it."""

    def __init__(
        self,
        reward: RewardChoice,
        kwargs: dict[str, Any] | None,
        observation_space: Any,
        action_space: Any,
        n_envs: int,
        gamma: float,
        device: th.device | str,
        seed: int | None,
    ) -> None:
        self._choice = reward, _with_numbers(reward, mapping("intrinsic_reward_kwargs", kwargs))
        self._chosen = checked_reward(reward) == "auto"
        self._arguments = observation_space, action_space, n_envs
        self._offered = {"device": device, "seed": seed}
        self._build(auto_choice(observation_space))
        self.gamma = number("gamma", gamma, 0, 1)
        self._window: list[Transitions] = []
        self._window_steps = 0
        self._bonus = self.kept = np.zeros(1)
        self.keeps = False
        self._losses: dict[str, float] = {}

    def _build(self, auto: tuple[str, dict[str, Any]]) -> None:
        cls, kwargs = resolve(*self._choice, auto)
        self._auto = auto if self._chosen else None
        self.name, self.settings = name_of(cls), described(kwargs)
        accepted, takes_any = parameters(cls)
        offered = {name: value for name, value in self._offered.items() if takes_any or name in accepted}
        self.module: IntrinsicReward = cls(*self._arguments, **{**offered, **kwargs})

    def announce(self, logger: Logger | None, verbose: int) -> None:
        """Say what ``"auto"`` stands for here."""
        if self._chosen:
            message = f"intrinsic_reward='auto' chose {self.name!r} with settings {self.settings}"
            logging.getLogger("sb3_derl").info(message)
            if logger is not None:
                logger.record("intrinsic/reward", self.name)
            if verbose:
                print(message)

    def bonus(self, transitions: Transitions) -> np.ndarray:
        """The bonuses of the next steps, exactly as if they had been computed, and trained on, one by one."""
        bonuses, kept, start, total = [], [], 0, len(transitions.rewards)
        while start < total:
            stop = min(start + max(self.module.update_every - self._window_steps, 1), total)
            piece = transitions if stop - start == total else take_steps(transitions, slice(start, stop))
            bonuses.append(self._checked(self.module.compute(piece), piece))
            if self.keeps:
                kept.append(self.module.keep(bonuses[-1]))
            self._window.append(piece)
            self._window_steps += stop - start
            if self._window_steps >= self.module.update_every:
                self._update()
            start = stop
        self._bonus = join(bonuses)
        if kept:
            self.kept = join(kept)
        return self._bonus

    def recompute(self, transitions: Transitions, kept: np.ndarray | None) -> np.ndarray:
        """The present bonuses of replayed steps, flat. Without ``kept``, each counts as new to its episode."""
        kept = np.ones((len(transitions.rewards), self.module.n_kept), np.float32) if kept is None else kept
        return self._checked(self.module.recompute(transitions, kept[:, None]), transitions).ravel()

    @property
    def can_recompute(self) -> bool:
        return type(self.module).recompute is not IntrinsicReward.recompute

    def start_keeping(self) -> None:
        """From now on, ``kept`` is what a replay must store beside the steps that were last scored."""
        if not self.keeps and not self.can_recompute:
            warnings.warn(f"{self.name} has no recompute method, so replayed steps keep their old bonus", stacklevel=2)
        self.keeps = True

    def _checked(self, bonus: np.ndarray, transitions: Transitions) -> np.ndarray:
        bonus = np.asarray(bonus, dtype=np.float32)
        if bonus.shape != transitions.rewards.shape:
            raise ValueError(
                f"The reward {self.name} returned shape {bonus.shape}, "
                f"not [steps, n_envs] = {transitions.rewards.shape}"
            )
        if not math.isfinite(bonus.sum(dtype=np.float64)):
            raise ValueError(f"The reward {self.name} returned a NaN or infinite bonus")
        return bonus

    def catch_up(self) -> None:
        """Train now on the steps that wait for the next update."""
        if self._window:
            self._update()

    def _update(self) -> None:
        window = join_steps(self._window)
        self._window, self._window_steps = [], 0
        returns = discounted_sum(window.rewards, np.where(window.dones, 0, self.gamma))
        self._losses = self.module.update(window, returns) or {}

    def restart(self) -> None:
        """The environments were reset in mid-episode."""
        self.module.reset()
        if self._window:  # no return may run across the gap
            last = self._window[-1]
            truncated = last.truncated.copy()
            truncated[-1] = ~last.terminated[-1]
            self._window[-1] = replace(last, truncated=truncated)

    def record(self, logger: Logger, intrinsic_coef: float) -> None:
        """Log the latest bonuses and losses."""
        logger.record("intrinsic/bonus_mean", float(self._bonus.mean()))
        logger.record("intrinsic/bonus_max", float(self._bonus.max()))
        logger.record("intrinsic/coef", intrinsic_coef)
        for name, value in self._losses.items():
            logger.record(f"intrinsic/{name}", value)

    def facts(self) -> dict[str, Any]:
        """What a diagnosis needs. A purely episodic bonus is not meant to fade."""
        return {
            "reward": self.name,
            "fades": self.name not in ("episodic_count", "e3b", "pseudo_counts", "ngu", "ride"),
        }

    def matches(self, other: "RewardRunner") -> bool:
        return (type(self.module), self.settings) == (type(other.module), other.settings)

    def state(self) -> dict[str, Any]:
        state = without_tensors(self.module.state_dict())
        return stamp(_KIND, {"name": self.name, "settings": self.settings, "auto": self._auto, "state": state})

    def load(self, saved: dict[str, Any], source: Any) -> None:
        saved = reward_state(check_stamp(saved, _KIND, source))
        if self._chosen and saved["auto"] not in (None, self._auto):  # "auto" carries on with what it chose
            self._build(saved["auto"])
        if (saved["name"], saved["settings"]) != (self.name, self.settings):
            raise ValueError(
                f"{source} was trained with the intrinsic reward {saved['name']!r} {saved['settings']}, and its "
                f"state cannot carry on as {self.name!r} {self.settings}"
            )
        self.module.load_state_dict(with_tensors(saved["state"]))
