"""A callback's ``self.locals``."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_derl.common.masks import split_masks
from sb3_derl.data.rollout import Sequences
from sb3_derl.exploration.behaviour import Decision
from sb3_derl.learning.learner import Learner
from sb3_derl.learning.networks.base import Actor
from sb3_derl.learning.networks.recurrent import lstm_states


class StepLocals(dict):
    """The stock algorithm's names. Those that we have no use for ourselves are worked out when first asked for."""

    def __init__(self, known: dict[str, Any]) -> None:
        super().__init__(known)
        self.makers: dict[str, Callable[[], Any]] = {}
        self.made: dict[str, Any] = {}

    def begin_round(self, model: Any) -> None:
        self._first_timestep = model.num_timesteps
        self._first_episode = model._episode_num

    def show(
        self, model: Any, learner: Learner, present: Sequences, actor: Actor, decision: Decision, actions: np.ndarray
    ) -> None:
        """:param present: the step being taken, with the states from before it.
        :param actor: the main learner's.
        :param actions: as the environments received them.
        """
        steps_taken = (model.num_timesteps - self._first_timestep) // model.n_envs
        if not learner.is_on_policy:
            return self._show_off_policy(model, steps_taken, actions)
        self._names = {
            "actions": decision.actions.reshape(actions.shape),
            "clipped_actions": actions,
            "n_steps": steps_taken - 1,
            "n_rollout_steps": model.n_steps,
        }
        self.makers = {
            "rollout_buffer": partial(getattr, model, "rollout_buffer"),
            "obs_tensor": partial(obs_as_tensor, split_masks(present.observations)[0], model.device),
            "values": partial(self._values, learner, present),
            "log_probs": partial(th.as_tensor, decision.log_probs, device=model.device),
        }
        if actor.state is not None:
            starts = partial(th.as_tensor, present.episode_starts, dtype=th.float32, device=model.device)
            self.makers |= {"lstm_states": partial(lstm_states, actor.state, model.device), "episode_starts": starts}

    def _show_off_policy(self, model: Any, steps_taken: int, actions: np.ndarray) -> None:
        self._names = {
            "actions": actions,
            "train_freq": model.train_freq,
            "learning_starts": model.learning_starts,
            "action_noise": model.action_noise,
            "num_collected_steps": steps_taken,
            "num_collected_episodes": model._episode_num - self._first_episode,
        }
        scale = model.policy.scale_action if isinstance(model.action_space, spaces.Box) else np.copy
        self.makers = {
            "replay_buffer": partial(getattr, model, "replay_buffer"),
            "buffer_actions": partial(scale, actions),
        }

    def _values(self, learner: Learner, present: Sequences) -> th.Tensor:
        self._true_values = th.as_tensor(learner.state_values(present)[:, None], device=learner.network.device)
        return self._true_values.clone()

    def call(self, callback: BaseCallback, env: Any, result: VecEnvStepReturn) -> bool:
        """Run the callback on the step last shown. False if it asks to stop."""
        new_obs, rewards, dones, infos = result
        self.made = {}
        callback.update_locals(
            {"env": env, "new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos, **self._names}
        )
        goes_on = callback.on_step()
        if "values" in self.made and not th.allclose(self.made["values"], self._true_values):
            raise ValueError("locals['values'] was edited, but values are computed anew for each update")
        return goes_on

    def __missing__(self, name: str) -> Any:
        if name not in self.made:
            self.made[name] = self.makers[name]()
        return self.made[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self.makers:  # it must not outlast its step
            self.made[name] = value
        else:
            super().__setitem__(name, value)

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.makers

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default

    def __iter__(self) -> Iterator[str]:
        return iter([*super().keys(), *self.makers])

    def __len__(self) -> int:
        return super().__len__() + len(self.makers)

    def copy(self) -> dict[str, Any]:
        return {name: self[name] for name in self}

    def keys(self) -> Any:
        return dict.fromkeys(iter(self)).keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()

    def update(self, other: Any = (), **more: Any) -> None:  # type: ignore[override]
        if other is not self:
            super().update(other, **more)
