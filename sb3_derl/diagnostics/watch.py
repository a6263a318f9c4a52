"""Follows a run's steps, and keeps the curves and maps. It draws none of the agent's random numbers."""

import copy
import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.logger import KVWriter, Logger, TensorBoardOutputFormat
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_derl.common.arrays import flatten, leaves
from sb3_derl.data.episodes import Episode
from sb3_derl.data.transitions import Transitions, join_steps
from sb3_derl.diagnostics import maps, views
from sb3_derl.diagnostics.episode_table import EpisodeTable, are_rewarded, untrained
from sb3_derl.diagnostics.record import COLUMNS, KIND, current
from sb3_derl.saving.files import stamp
from sb3_derl.states.coverage import Coverage

_MOST_PERIODS = 128
_BATCH_STEPS, _BATCH_BYTES = 8192, 8 * 2**20
_RECENT_EPISODES = 100
_MOST_EVALUATIONS = 1_000
_PICTURES = 10  # in a call of learn
_STEPS_BETWEEN_ASKING = 32  # for positions, where that takes a message to another process


class _Waiting(NamedTuple):
    steps: Transitions
    infos: Any
    bonus: np.ndarray
    weight: float
    exploits: np.ndarray | None


class _Evaluations(KVWriter):
    """Listens to a logger for what an ``EvalCallback`` finds: the step, the mean return and the share of successes."""

    def __init__(self) -> None:
        self.rows: deque[tuple[int, float, float]] = deque(maxlen=_MOST_EVALUATIONS)
        self.step = 0

    def write(self, key_values: dict[str, Any], key_excluded: Any, step: int = 0) -> None:
        if "eval/mean_reward" in key_values:
            success = key_values.get("eval/success_rate", math.nan)
            self.rows.append((self.step, float(key_values["eval/mean_reward"]), float(success)))

    def close(self) -> None:
        pass


class Watch:
    """Its ``facts`` are what a diagnosis needs to know about the model, which fills them in.

    :param coverage: is only read. Whoever adds steps here adds them to it too.
    """

    def __init__(self, space: Any, n_envs: int, coverage: Coverage, steps: int = 0) -> None:
        self._space = space
        self._n_envs = n_envs
        self._coverage = coverage
        self._maps = maps.Maps()
        self._episodes = EpisodeTable()
        self._evaluations = _Evaluations()
        self.steps = steps
        self.facts: dict[str, Any] = {}
        self._history = np.zeros((_MOST_PERIODS, len(COLUMNS)))
        self._period = 16
        self._position: Any = None
        self._view: dict[str, Any] | None = None
        self._waiting: list[_Waiting] = []
        self._waiting_steps = 0
        self._most_steps = _BATCH_STEPS
        self._drawn_at = steps
        self._grids: Any = None
        self._places: list[Any] = []

    def look_at(self, position: views.Position | None) -> None:
        """Choose the maps' view. Another view than before starts them anew."""
        self.catch_up()
        self._position = views.checked_position(position, self._space)
        if position is not None and self._view is not None:
            kind = "function" if callable(position) else "key" if isinstance(position, str) else "inputs"
            if self._view["kind"] != kind or self._view.get(kind, self._position) != self._position:
                self._view = None
                self._maps = maps.Maps()

    def listen(self, logger: Logger) -> None:
        if self._evaluations not in logger.output_formats:
            logger.output_formats.append(self._evaluations)

    def stop_listening(self, logger: Logger) -> None:
        if self._evaluations in logger.output_formats:
            logger.output_formats.remove(self._evaluations)

    def start(self, env: VecEnv) -> None:
        """The environments were reset. Where they say where the agent is, as MiniGrid's do, the maps use that."""
        self.catch_up()
        env = env.unwrapped
        self._grids = env if isinstance(env, DummyVecEnv | SubprocVecEnv) and env.has_attr("agent_pos") else None
        if isinstance(self._grids, DummyVecEnv):
            self._grids = [own.unwrapped for own in self._grids.envs]
            self._grids = self._grids if hasattr(self._grids[0], "agent_pos") else None
        if self._grids is not None and np.shape(env.get_attr("agent_pos", 0)[0]) != (2,):
            self._grids = None
        self._places = []

    @property
    def peeks(self) -> bool:
        """Whether :meth:`peek` must be called at every step."""
        return self._grids is not None and self._position is None

    def peek(self) -> None:
        if isinstance(self._grids, list):
            self._places.append([tuple(env.agent_pos) for env in self._grids])
        elif len(self._places) % _STEPS_BETWEEN_ASKING:
            self._places.append([(np.nan, np.nan)] * self._n_envs)
        else:
            self._places.append(self._grids.get_attr("agent_pos"))

    def add(
        self,
        steps: Transitions,
        infos: Any,
        episodes: list[Episode],
        bonus: np.ndarray | None = None,
        weight: float = 0.0,
        exploits: np.ndarray | None = None,
    ) -> None:
        """Take in raw steps, and the episodes that they end. Steps are worked through in batches, which costs less."""
        now = self.steps + self._waiting_steps
        for episode in episodes:
            self._episodes.add(episode, now + self._n_envs * (episode.last_step + 1))
        self._evaluations.step = now + steps.rewards.size
        if not self._waiting:
            size = sum(array[0, 0].nbytes for array in leaves(steps.observations))
            self._most_steps = min(_BATCH_STEPS, _BATCH_BYTES // size)
        bonus = np.zeros_like(steps.rewards) if bonus is None else bonus
        self._waiting.append(_Waiting(steps, infos if callable(self._position) else (), bonus, weight, exploits))
        self._waiting_steps += steps.rewards.size
        # Early batches are small, so that a short run has curves too.
        if self._waiting_steps >= min(self._most_steps, max(self.steps // 8, 256)):
            self.catch_up()

    def catch_up(self) -> None:
        if not self._waiting:
            return
        pieces, infos, bonuses, weights, roles = zip(*self._waiting, strict=True)
        self._waiting = []
        self._waiting_steps = 0
        steps = join_steps(pieces)
        shape = steps.rewards.shape
        bonus = np.concatenate(bonuses)
        exploits = np.zeros(shape, bool) if roles[0] is None else np.concatenate(roles)
        clock = self.steps + self._n_envs * np.arange(shape[0])
        self.steps += steps.rewards.size
        step_weights = np.repeat(weights, [len(piece.rewards) for piece in pieces])
        self._tally(steps.rewards, clock, bonus, step_weights, exploits | (roles[0] is None))
        places = self._places_of(steps, [info for own in infos for row in own for info in row])
        if places is not None:
            self._maps.add(places, clock.repeat(shape[1]), exploits.ravel(), bonus.ravel())

    def _places_of(self, steps: Transitions, infos: list[Any]) -> np.ndarray | None:
        count = len(steps.rewards)
        if self.peeks and len(self._places) >= count:
            self._view = self._view or {"kind": "grid", "labels": ["column", "row"], "downward": True}
            places = np.reshape(self._places[:count], (-1, 2))
            del self._places[:count]
            return places
        if self._view is None:
            self._view = views.choose(self._space, steps, self._position, self._coverage.encoder.survey.is_bystander)
        kind = self._view["kind"]
        if kind in ("grid", "none") or (kind == "function" and not callable(self._position)):
            return None  # there is no view that says anything, or it was saved with one that this run cannot give
        return views.places(self._view, flatten(steps.next_observations), infos, self._position)

    def _tally(
        self, rewards: np.ndarray, clock: np.ndarray, bonus: np.ndarray, weights: np.ndarray, own: np.ndarray
    ) -> None:
        while clock[-1] >= self._period * _MOST_PERIODS:
            pairs = self._history.reshape(-1, 2, len(COLUMNS))
            merged = np.column_stack([pairs[..., :-1].sum(axis=1), pairs[..., -1].max(axis=1)])
            self._history = np.concatenate([merged, np.zeros_like(merged)])
            self._period *= 2
        periods = clock // self._period
        squares = np.square(bonus, dtype=np.float64).sum(axis=1)
        sums = (np.full(len(clock), self._n_envs), squares, squares * weights**2, own.sum(1), (rewards * own).sum(1))
        for column, values in enumerate(sums):
            self._history[:, column] += np.bincount(periods, values, _MOST_PERIODS)
        self._history[periods[-1], -1] = self._coverage.count

    def record(self, logger: Logger, total_timesteps: int, is_last: bool = False) -> None:
        """Log the curves, and now and then the maps."""
        if is_last:
            self.catch_up()
            self._history[(self.steps - 1) // self._period, -1] = self._coverage.count
        rows = self._episodes.rows
        if self._episodes.first_reward_step is not None:
            logger.record("exploration/first_reward_step", self._episodes.first_reward_step)
        share = are_rewarded(rows[-_RECENT_EPISODES:], untrained(rows)).mean() if len(rows) else 0.0
        logger.record("exploration/rewarded_share", float(share))
        logger.record("exploration/coverage", self._coverage.count)
        is_due = is_last or (self.steps - self._drawn_at) * _PICTURES >= total_timesteps
        if self._view and is_due and maps.says_something(self._maps.state_dict()):
            self._drawn_at = self.steps
            for output in logger.output_formats:
                if isinstance(output, TensorBoardOutputFormat):
                    self._draw(output.writer, self._view["downward"])

    def _draw(self, writer: Any, downward: bool) -> None:
        state = self._maps.state_dict()
        layers = maps.layers(state)
        visits = [maps.picture(np.log(layers[maps.EXPLORER]), "Blues", downward)]
        if self.facts.get("decoupled"):
            gap = np.full((len(visits[0]), 4, 3), 128, np.uint8)
            visits += [gap, maps.picture(np.log(layers[maps.EXPLOITER]), "Oranges", downward)]
        writer.add_image("exploration/visits", np.concatenate(visits, axis=1), self.steps, dataformats="HWC")
        if self.facts.get("reward"):
            latest = maps.layers(state, int(state["keys"][:, 0].max()) - 1)[maps.BONUS]
            writer.add_image(
                "exploration/bonus", maps.picture(latest, "Greens", downward), self.steps, dataformats="HWC"
            )
        writer.flush()

    def state_dict(self) -> dict[str, Any]:
        self.catch_up()
        is_used = self._history[:, 0] > 0
        state = {
            "steps": self.steps,
            "facts": dict(self.facts),
            "history": dict(zip(COLUMNS, self._history[is_used].T.copy(), strict=True)),
            "periods": np.flatnonzero(is_used),
            "period": self._period,
            "evaluations": list(self._evaluations.rows),
            "view": self._view,
            "noisy_inputs": self._coverage.encoder.bystanders_in(self._space),
            "coverage": {"count": self._coverage.count},
            "rare_share": self._coverage.rare_share,
            "episodes": self._episodes.state_dict(),
            "maps": self._maps.state_dict(),
        }
        return stamp(KIND, state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = current(state)
        self.steps = self._drawn_at = state["steps"]
        self.facts = state["facts"]
        self._history[state["periods"]] = np.column_stack([state["history"][name] for name in COLUMNS])
        self._period = state["period"]
        self._evaluations.rows.extend(state["evaluations"])
        self._view = state["view"]
        self._episodes.load_state_dict(state["episodes"])
        self._maps.load_state_dict(copy.deepcopy(state["maps"]))
