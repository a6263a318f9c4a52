"""The curves and maps of exploration, for any stock algorithm."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import unwrap_vec_wrapper

from sb3_derl.common.settings import names_mistakes
from sb3_derl.common.spaces import check_spaces
from sb3_derl.data.episodes import EpisodeLog
from sb3_derl.data.recorder import Recorder, raw_observation_space
from sb3_derl.data.transitions import Transitions
from sb3_derl.diagnostics.facts import facts_of
from sb3_derl.diagnostics.record import STATE, current
from sb3_derl.diagnostics.views import Position
from sb3_derl.diagnostics.watch import Watch
from sb3_derl.plugins.callback import shaper_of
from sb3_derl.plugins.live_state import LiveState
from sb3_derl.plugins.wrapper import VecIntrinsicReward
from sb3_derl.states.coverage import Coverage
from sb3_derl.states.encoder import StateEncoder

_BATCH = 256  # steps that are handed on at once


@dataclass
class _Run:
    """What goes on from one call of ``learn`` to the next."""

    watch: Watch
    #: A stock model has none of its own.
    coverage: Coverage
    #: The observations' and the actions' spaces, and the number of environments.
    task: tuple[Any, Any, int]
    episodes: EpisodeLog
    last_observations: Any = None

    def add(self, steps: Transitions, infos: Any, bonus: np.ndarray | None = None, weight: float = 0.0) -> None:
        self.coverage.add(steps)
        self.watch.add(steps, infos, self.episodes.add(steps, steps, infos), bonus, weight)

    def state_dict(self) -> dict[str, Any]:
        self.coverage.catch_up()
        return {**self.watch.state_dict(), "coverage": self.coverage.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.watch.load_state_dict(state)
        self.coverage.load_state_dict(current(state)["coverage"])


class ExplorationCallback(BaseCallback):
    """Logs ``exploration/*`` and maps, and keeps on the model what :func:`diagnose` needs. It changes no weight.

    Our own algorithms do this by themselves, and need the callback only to set ``position``.

    :param position: what the maps show: two indices into the flattened observation, a key of a Dict observation, or a
        function from an observation and its info to ``(x, y)``. By default it follows from the observations.
    :param verbose: as for any callback.
    """

    @names_mistakes
    def __init__(self, position: Position | None = None, verbose: int = 0) -> None:
        super().__init__(verbose)
        self._position = position

    def _on_training_start(self) -> None:
        model, env = self.model, self.training_env
        self._recorder = self._shaper = None
        self._watch: Any = getattr(model, STATE, None)
        self._is_ours = isinstance(self._watch, Watch)
        if isinstance(self._watch, Watch):
            return self._watch.look_at(self._position)
        if not isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm):
            raise ValueError(
                f"ExplorationCallback cannot work with {type(model).__name__}, which does not show its steps"
            )
        check_spaces(env.observation_space, env.action_space)

        wrapper: Any = unwrap_vec_wrapper(env, VecIntrinsicReward)
        self._shaper = wrapper.shaper if wrapper is not None and wrapper.training else shaper_of(model)
        space = self._shaper.space if self._shaper else raw_observation_space(env)
        self._run = run = self._run_on(space, self._watch)
        setattr(model, STATE, LiveState(run))
        self._watch = run.watch
        self._watch.look_at(self._position)
        if model._last_obs is not run.last_observations:  # the environments were reset
            run.episodes = EpisodeLog(env.num_envs, max_steps=0)
            self._watch.start(env)
        self._watch.listen(self.logger)
        self._watch.facts = facts_of(model)
        if self._shaper:  # it has the bonus, and the rewards from before it was added
            self._shaper.listener = self._hear
        else:
            self._recorder = Recorder(env, model._last_obs, model.num_timesteps)
        self._recorded_at = -_BATCH

    def _run_on(self, space: Any, previous: Any) -> _Run:
        env = self.training_env
        task = space, env.action_space, env.num_envs
        if isinstance(previous, LiveState) and previous.owner.task == task:
            return previous.owner
        coverage = Coverage(StateEncoder(space, env.action_space, np.random.default_rng(0)))
        watch = Watch(space, env.num_envs, coverage, self.model.num_timesteps)
        run = _Run(watch, coverage, task, EpisodeLog(env.num_envs, max_steps=0))
        if previous is not None:
            run.load_state_dict(previous if isinstance(previous, dict) else previous.state_dict())
        return run

    def _hear(self, steps: Any, infos: Any, bonus: Any) -> None:
        assert self._shaper is not None
        self._watch.facts |= {**self._shaper.runner.facts(), "automatic": self._shaper.is_automatic}
        self._run.add(steps, infos, bonus, self._shaper.intrinsic_coef)

    def _on_step(self) -> bool:
        if self._is_ours:
            return True
        self._run.last_observations = self.locals["new_obs"]
        if self._watch.peeks:
            self._watch.peek()
        if self._recorder is not None:
            step = self.locals
            actions = step.get("clipped_actions", step["actions"])
            self._recorder.add(
                actions, step["new_obs"], step["rewards"], step["dones"], step["infos"], self.num_timesteps
            )
        if self.num_timesteps - self._recorded_at >= min(_BATCH, self.num_timesteps // 4):
            self._hand_on()
        if "exploration/coverage" not in self.logger.name_to_value or self._recorded_at == self.num_timesteps:
            self._watch.record(self.logger, self.model._total_timesteps)
        return True

    def _hand_on(self) -> None:
        self._recorded_at = self.num_timesteps
        if self._recorder is not None and len(self._recorder):
            steps, infos = self._recorder.take()[1], self._recorder.taken_infos
            self._run.add(steps, infos)

    def _on_training_end(self) -> None:
        if not self._is_ours:
            self._hand_on()
            self._run.coverage.catch_up()
            self._watch.record(self.logger, self.model._total_timesteps, is_last=True)
            self._watch.stop_listening(self.logger)
            if self._shaper:
                self._shaper.listener = None
