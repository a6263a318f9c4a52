"""Follows a run's steps, and keeps the curves and maps. It draws none of the agent's random numbers."""

import copy
from collections import deque
from typing import Any

import numpy as np
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper

from sb3_derl.common.arrays import flatten, leaves
from sb3_derl.common.storage import check_stamp, stamp
from sb3_derl.data.payments import Payments
from sb3_derl.data.transitions import Transitions, join_steps
from sb3_derl.diagnostics import maps, views
from sb3_derl.diagnostics.coverage import Coverage
from sb3_derl.diagnostics.diagnosis import KIND, STATE

#: The sums that the history has for each period. "Own" episodes are the exploiter's, or all of a lone learner's.
COLUMNS = (
    "steps",
    "bonus",
    "weighted",
    "episodes",
    "rewarded",
    "return",
    "paid",
    "own",
    "own_rewarded",
    "own_return",
    "own_square",
)
_MOST_PERIODS = 128
_BATCH_STEPS, _BATCH_BYTES = 8192, 8 * 2**20
_RECENT = 100
_PICTURES = 10  # in a call of learn
_STEPS_BETWEEN_ASKING = 32  # for positions, where that takes a message to another process


class Watch:
    """Its ``facts`` are what a diagnosis needs to know about the host, which fills them in."""

    def __init__(self, space: Any, n_envs: int, steps: int = 0) -> None:
        self._space, self._n_envs = space, n_envs
        self._payments, self._coverage, self._maps = Payments(n_envs), Coverage(space), maps.Maps()
        self.steps = steps
        self.first_reward_step: int | None = None
        self.facts: dict[str, Any] = {}
        self._history, self._period = np.zeros((_MOST_PERIODS, len(COLUMNS) + 1)), 16  # and then the coverage
        self._recent: deque[bool] = deque(maxlen=_RECENT)
        self._position: Any = None
        self._view: dict[str, Any] | None = None
        self._waiting: list[tuple] = []
        self._waiting_steps, self._most_steps, self._drawn_at = 0, _BATCH_STEPS, steps
        self._grids: Any = None
        self._places: list[Any] = []

    def look_at(self, position: views.Position | None) -> None:
        """Choose the maps' view. Another view than before starts them anew."""
        self.catch_up()
        self._position = views.checked_position(position, self._space)
        if position is not None and self._view is not None:
            kind = "function" if callable(position) else "key" if isinstance(position, str) else "inputs"
            if self._view["kind"] != kind or self._view.get(kind, self._position) != self._position:
                self._view, self._maps = None, maps.Maps()

    def start(self, env: VecEnv) -> None:
        """The environments were reset. Where they say where the agent is, as MiniGrid's do, the maps use that."""
        self.catch_up()
        self._payments.restart(self._n_envs)
        while isinstance(env, VecEnvWrapper):
            env = env.venv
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

    def add(self, steps: Transitions, infos: Any, bonus: Any = None, weight: float = 0.0, exploits: Any = None) -> None:
        """Take in raw steps. They are worked through in large batches, which costs far less."""
        if not self._waiting:
            size = sum(array[0, 0].nbytes for array in leaves(steps.observations))
            self._most_steps = min(_BATCH_STEPS, _BATCH_BYTES // size)
        self._waiting.append((steps, infos if callable(self._position) else (), bonus, weight, exploits))
        self._waiting_steps += steps.rewards.size
        if self._waiting_steps >= self._most_steps:
            self.catch_up()

    def catch_up(self) -> None:
        if not self._waiting:
            return
        pieces, infos, bonuses, weights, roles = zip(*self._waiting, strict=True)
        self._waiting, self._waiting_steps = [], 0
        steps = join_steps(pieces)
        shape, lengths = steps.rewards.shape, [len(piece.rewards) for piece in pieces]
        bonus = np.concatenate(
            [np.zeros((n, shape[1])) if b is None else b for b, n in zip(bonuses, lengths, strict=True)]
        )
        exploits = np.zeros(shape, bool) if roles[0] is None else np.array([row for own in roles for row in own])
        clock = self.steps + self._n_envs * np.arange(shape[0])
        self.steps += steps.rewards.size
        after = flatten(steps.next_observations)
        self._coverage.add(flatten(steps.observations), flatten(steps.actions), after)
        self._tally(steps, clock, bonus, np.repeat(weights, lengths), exploits | (roles[0] is None))

        if self.peeks and len(self._places) >= shape[0]:
            self._view = self._view or {"kind": "grid", "labels": ["column", "row"], "downward": True}
            places, self._places = np.reshape(self._places[: shape[0]], (-1, 2)), self._places[shape[0] :]
        else:
            self._view = self._view or views.choose(self._space, after, self._position, self._coverage.survey.is_noise)
            if self._view["kind"] == "grid" or (self._view["kind"] == "function" and not callable(self._position)):
                return  # it was saved with a view that this run cannot give
            places = views.places(self._view, after, [i for own in infos for row in own for i in row], self._position)
        self._maps.add(places, clock.repeat(shape[1]), exploits.ravel(), bonus.ravel())

    def _tally(
        self, steps: Transitions, clock: np.ndarray, bonus: np.ndarray, weights: np.ndarray, own: np.ndarray
    ) -> None:
        while clock[-1] >= self._period * _MOST_PERIODS:
            pairs = self._history.reshape(-1, 2, self._history.shape[1])
            merged = np.column_stack([pairs[..., :-1].sum(axis=1), pairs[..., -1].max(axis=1)])
            self._history, self._period = np.concatenate([merged, np.zeros_like(merged)]), 2 * self._period
        periods, squares = clock // self._period, np.square(bonus, dtype=np.float64).sum(axis=1)
        for column, values in enumerate((np.full(len(clock), self._n_envs), squares, squares * weights**2)):
            self._history[:, column] += np.bincount(periods, values, _MOST_PERIODS)
        self._history[periods[-1], -1] = self._coverage.count

        if outcomes := self._payments.add(steps):
            step, env, total, _, rewarded = (np.array(column) for column in zip(*outcomes, strict=True))
            mine = own[step, env]
            sums = (
                np.ones(len(step)),
                rewarded,
                total,
                total * rewarded,
                mine,
                mine * rewarded,
                mine * total,
                mine * total**2,
            )
            for column, values in enumerate(sums, 3):
                self._history[:, column] += np.bincount(periods[step], values, _MOST_PERIODS)
            self._recent.extend(rewarded[-_RECENT:].tolist())
        if self.first_reward_step is None and (first := self._payments.first_paid_row(steps, outcomes)) is not None:
            self.first_reward_step = int(clock[first]) + self._n_envs

    def record(self, logger: Logger, total_timesteps: int, is_last: bool = False) -> None:
        """Log the curves, which lag the run by a twentieth at most, and now and then the maps."""
        if is_last or self._waiting_steps * 20 >= self.steps:
            self.catch_up()
        if self.first_reward_step is not None:
            logger.record("exploration/first_reward_step", self.first_reward_step)
        share = np.mean(self._recent) if self._recent else float(self.first_reward_step is not None)
        logger.record("exploration/rewarded_share", float(share))
        logger.record("exploration/coverage", self._coverage.count)
        if (
            self._view
            and len(self._maps.keys)
            and (is_last or (self.steps - self._drawn_at) * _PICTURES >= total_timesteps)
        ):
            self._drawn_at = self.steps
            for output in logger.output_formats:
                if isinstance(output, TensorBoardOutputFormat):
                    self._draw(output.writer, self._view["downward"])

    def _draw(self, writer: Any, downward: bool) -> None:
        state = self._maps.state_dict()
        layers, latest = maps.layers(state), maps.layers(state, int(state["keys"][:, 0].max()) - 1)
        visits = [maps.picture(np.log(layers[maps.EXPLORER]), "Blues", downward)]
        if self.facts.get("decoupled"):
            gap = np.full((len(visits[0]), 4, 3), 128, np.uint8)
            visits += [gap, maps.picture(np.log(layers[maps.EXPLOITER]), "Oranges", downward)]
        writer.add_image("exploration/visits", np.concatenate(visits, axis=1), self.steps, dataformats="HWC")
        if self.facts.get("reward"):
            writer.add_image(
                "exploration/bonus", maps.picture(latest[maps.BONUS], "Greens", downward), self.steps, dataformats="HWC"
            )
        writer.flush()

    def state_dict(self) -> dict[str, Any]:
        self.catch_up()
        used = self._history[self._history[:, 0] > 0]
        state = {
            "steps": self.steps,
            "first_reward_step": self.first_reward_step,
            "facts": dict(self.facts),
            "history": {name: column.copy() for name, column in zip((*COLUMNS, "coverage"), used.T, strict=True)},
            "periods": (self._history[:, 0] > 0).nonzero()[0],
            "period": self._period,
            "recent": list(self._recent),
            "view": self._view,
            "noisy_inputs": self._coverage.survey.is_noise.nonzero()[0].tolist(),
            **{name: part.state_dict() for name, part in self._parts().items()},
        }
        return stamp(KIND, state)

    def _parts(self) -> dict[str, Any]:
        return {"payments": self._payments, "coverage": self._coverage, "maps": self._maps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        check_stamp(state, KIND, f"The model's {STATE}")
        self.steps, self.first_reward_step, self.facts = state["steps"], state["first_reward_step"], state["facts"]
        self._history[state["periods"]] = np.column_stack(list(state["history"].values()))
        self._period, self._view, self._drawn_at = state["period"], state["view"], self.steps
        self._recent.extend(state["recent"])
        for name, part in self._parts().items():
            part.load_state_dict(copy.deepcopy(state[name]))
