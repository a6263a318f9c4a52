"""A replay of task rewards, kept in one of SB3's buffers, which two learners may share."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from sb3_derl.common.arrays import Observations, as_array, each, leaves, take
from sb3_derl.common.masks import split_masks, with_masks
from sb3_derl.data.buffers import at, chains, with_rows
from sb3_derl.data.priorities import Priorities
from sb3_derl.data.storage_view import StorageView
from sb3_derl.data.transitions import Transitions

#: Turns rows into their bonuses.
Bonus = Callable[[np.ndarray], np.ndarray]
_PLAIN = (ReplayBuffer, DictReplayBuffer)


class Sample(NamedTuple):
    """A return covers n steps, or fewer at the end of an episode or of the data. Box actions run from -1 to 1."""

    rows: np.ndarray
    observations: Observations
    actions: np.ndarray
    returns: np.ndarray
    bonus_returns: np.ndarray | float
    last_rows: np.ndarray
    last_observations: Observations
    last_discounts: np.ndarray  # 0 after termination


class Replay:
    """From SB3's plain buffers it draws n-step returns itself, by priority if asked. Any other class draws its own.

    A user may add to the buffer at any time. ``learner`` has the settings, and ``model`` the environments.
    """

    def __init__(self, model: Any, learner: Any, view: StorageView, prioritized: bool) -> None:
        self._model, self._learner, self._view, self._prioritized = model, learner, view, prioritized
        self._buffer: Any = None
        self.priorities: Priorities | None = None

    @property
    def buffer(self) -> Any:
        """Made when first needed, which a model loaded only to act never does."""
        if self._buffer is None:
            model, learner, space = self._model, self._learner, self._view.space
            cls = learner.replay_buffer_class or _PLAIN[isinstance(space, spaces.Dict)]
            kwargs = {"device": "cpu", "n_envs": model.n_envs, **learner.replay_buffer_kwargs}
            if issubclass(cls, HerReplayBuffer):
                kwargs["env"] = model.env
            self.use(cls(learner.buffer_size, space, model.action_space, **kwargs))
        return self._buffer

    def use(self, buffer: Any) -> None:
        """Go on with this buffer and whatever it holds. ``None`` frees the present one, and an empty one follows."""
        if buffer is None:
            self._buffer = None
            return
        if not isinstance(buffer, ReplayBuffer) or buffer.n_envs != self._model.n_envs:
            raise ValueError(f"replay_buffer must be one of SB3's, for {self._model.n_envs} environments")
        self._check_shapes(buffer.observations)
        self._draws_its_own = type(buffer) not in _PLAIN or buffer.optimize_memory_usage
        if self._prioritized and self._draws_its_own:
            raise ValueError(f"prioritized_replay cannot work with {type(buffer).__name__}, which draws its own steps")
        self._buffer = buffer
        self._clear()

    def _clear(self) -> None:
        self._ends = np.zeros(self._buffer.dones.shape, bool)  # the next row does not follow on from this one
        self._extras: dict[str, np.ndarray] = {}
        self.priorities = Priorities(self._ends.size) if self._prioritized else None
        self._seen = (0, False)

    def _check_shapes(self, observations: Observations) -> None:
        space: Any = self._view.space
        wanted = each(lambda part: part.shape or (1,), dict(space) if isinstance(space, spaces.Dict) else space)
        if (shapes := each(lambda array: array.shape[2:], observations)) != wanted:
            raise ValueError(f"The replay buffer holds observations of shape {shapes}, not {wanted}")

    def __len__(self) -> int:
        """The steps that can be drawn."""
        if isinstance(self._buffer, HerReplayBuffer):  # it draws from whole episodes
            return int(np.count_nonzero(self._buffer.ep_length[: self._buffer.size()]))
        return 0 if self._buffer is None else self._buffer.size() * self._buffer.n_envs

    def _catch_up(self) -> None:
        """Take in what a user has added. Each such step leads on to the next only if their observations say so."""
        buffer = self.buffer
        if self._seen == (buffer.pos, buffer.full):
            return
        if self._seen[1] > buffer.full or (not buffer.full and buffer.pos < self._seen[0]):  # it was reset
            self._clear()
        start = self._seen[0]
        count = buffer.size() if buffer.full > self._seen[1] and buffer.pos >= start else buffer.pos - start
        positions = (start + np.arange(count if count >= 0 else count + buffer.buffer_size)) % buffer.buffer_size
        self._ends[start - 1] = True
        self._ends[positions] = buffer.dones[positions] > 0
        if not self._draws_its_own:
            for after, before in zip(leaves(buffer.next_observations), leaves(buffer.observations), strict=True):
                differs = after[positions] != before[(positions + 1) % buffer.buffer_size]
                self._ends[positions] |= differs.any(axis=tuple(range(2, differs.ndim)))
        self._ends[buffer.pos - 1] = True
        self._note(positions, dict.fromkeys(self._extras, 1))

    def _note(self, positions: np.ndarray, extras: dict[str, Any]) -> None:
        buffer = self._buffer
        for name, values in extras.items():
            if name not in self._extras:
                self._extras[name] = np.empty((*self._ends.shape, *values.shape[2:]), values.dtype)
                self._extras[name][: buffer.size()] = 1
            self._extras[name][positions] = values
        if self.priorities:
            rows = (positions[:, None] * buffer.n_envs + np.arange(buffer.n_envs)).ravel()
            self.priorities.set(rows, self.priorities.highest)
        self._seen = buffer.pos, buffer.full

    def extra(self, name: str, rows: np.ndarray) -> np.ndarray | None:
        """What was added beside these steps. It is 1 for those that came without it."""
        return at(self._extras[name], rows) if name in self._extras else None

    def add(self, steps: Transitions, infos: list[Any], **extras: np.ndarray) -> None:
        """Add steps whose actions are as the environment received them."""
        self._catch_up()
        space = self._buffer.action_space
        if isinstance(space, spaces.Box):
            scaled = 2 * (steps.actions - space.low) / np.maximum(space.high - space.low, 1e-30) - 1
            steps = replace(steps, actions=scaled)
        (before, masks), (after, next_masks) = split_masks(steps.observations), split_masks(steps.next_observations)
        if masks is not None and next_masks is not None:
            steps = replace(steps, observations=before, next_observations=after)
            extras.update(masks=masks, next_masks=next_masks)
        self._write(steps, infos, extras)

    def _write(self, steps: Transitions, infos: list[Any], extras: dict[str, np.ndarray]) -> None:
        buffer, total = self._buffer, len(steps.rewards)
        keep = slice(-buffer.buffer_size, None)
        positions = ((buffer.pos + np.arange(total)) % buffer.buffer_size)[keep]
        dones = steps.dones

        def write(target: np.ndarray, source: np.ndarray) -> None:
            target[positions] = source[keep].reshape(len(positions), *target.shape[1:])

        if self._draws_its_own:
            for step, own in enumerate(infos):
                own = [{**i, "TimeLimit.truncated": cut} for i, cut in zip(own, steps.truncated[step], strict=True)]
                fields = (steps.observations, steps.next_observations, steps.actions, steps.rewards, dones)
                buffer.add(*(take(field, step) for field in fields), own)
        else:
            each(write, buffer.observations, steps.observations)
            each(write, buffer.next_observations, steps.next_observations)
            write(buffer.actions, steps.actions)
            write(buffer.rewards, steps.rewards)
            write(buffer.dones, dones)
            write(buffer.timeouts, steps.truncated & buffer.handle_timeout_termination)
            buffer.full |= buffer.pos + total >= buffer.buffer_size
            buffer.pos = (buffer.pos + total) % buffer.buffer_size
        write(self._ends, dones)
        self._note(positions, {**dict.fromkeys(self._extras, 1), **{k: v[keep] for k, v in extras.items()}})

    def cut(self) -> None:
        """End the episodes in progress as a time limit would, so that no return runs on into what follows."""
        if self._buffer is None or not self._buffer.size():
            return
        self._catch_up()
        buffer, last = self._buffer, self._buffer.pos - 1
        if isinstance(buffer, HerReplayBuffer):
            with warnings.catch_warnings(action="ignore"):
                buffer.truncate_last_trajectory()
        buffer.timeouts[last, buffer.dones[last] == 0] = 1
        buffer.dones[last] = self._ends[last] = True

    def sample(
        self,
        batch_size: int,
        n_steps: int,
        gamma: float,
        rng: np.random.Generator,
        bonus: Bonus | None = None,
        uniformly: bool = False,
    ) -> Sample:
        self._catch_up()
        buffer, view = self._buffer, self._view
        if not buffer.size():
            raise ValueError("The replay buffer is empty")
        if self._draws_its_own:
            if isinstance(buffer, HerReplayBuffer):
                buffer.env = self._model.env
            batch, rows = with_rows(buffer, partial(buffer.sample, batch_size, view if view.normalizes else None))
            n_steps = getattr(buffer, "n_steps", 1)
        else:
            priorities = None if uniformly else self.priorities
            rows = priorities.draw(batch_size, rng) if priorities else rng.integers(len(self), size=batch_size)
        ahead, counted = chains(buffer, rows, n_steps, self._ends)
        lengths = counted.sum(axis=1)
        last = (rows + buffer.n_envs * (lengths - 1)) % buffer.dones.size
        powers = np.float32(gamma) ** np.arange(n_steps + 1, dtype=np.float32)
        bonuses = 0.0 if bonus is None else discounted(bonus, ahead, counted, powers[:-1])
        if self._draws_its_own:
            discounts = gamma if getattr(batch, "discounts", None) is None else batch.discounts
            before, after = (each(as_array, x) for x in (batch.observations, batch.next_observations))
            returns, last_discounts = (as_array(x).ravel() for x in (batch.rewards, discounts * (1 - batch.dones)))
        else:
            before = view.normalize_obs(at(buffer.observations, rows))
            after = view.normalize_obs(at(buffer.next_observations, last))
            returns = (view.normalize_reward(buffer.rewards.take(ahead)) * counted) @ powers[:-1]
            last_discounts = powers[lengths] * (buffer.dones.take(last) == buffer.timeouts.take(last))
        before, after = with_masks(before, self.extra("masks", rows)), with_masks(after, self.extra("next_masks", last))
        return Sample(rows, before, at(buffer.actions, rows), returns, bonuses, last, after, last_discounts)

    def state(self) -> dict[str, Any]:
        """The steps, oldest first, as the fields of :class:`Transitions`. A buffer of another class is kept whole."""
        self._catch_up()
        buffer = self._buffer
        if self._draws_its_own:
            return {"buffer": buffer, "extras": self._extras}
        order = np.roll(np.arange(buffer.size()), -buffer.pos) if buffer.full else slice(buffer.pos)
        terminated = buffer.dones[order] > buffer.timeouts[order]
        priorities = self.priorities.priorities[: self._ends.size] if self.priorities else np.ones(self._ends.size)
        return {
            "observations": take(buffer.observations, order),
            "actions": buffer.actions[order],
            "next_observations": take(buffer.next_observations, order),
            "rewards": buffer.rewards[order],
            "terminated": terminated,
            "truncated": self._ends[order] & ~terminated,
            "priorities": priorities.reshape(self._ends.shape)[order],
            "extras": take(self._extras, order),
        }

    def load(self, state: dict[str, Any]) -> None:
        """Replace the steps with those of :meth:`state`, which may come from another number of environments."""
        if "buffer" in state:
            self.use(state["buffer"])
            self._catch_up()
            self._extras = state["extras"]
            return
        fields = {name: state[name] for name in (*Transitions.__dataclass_fields__, "priorities")}
        fields["extras"] = state.get("extras", {})
        self._check_shapes(fields["observations"])
        self._buffer, n_envs = None, self._model.n_envs
        buffer = self.buffer
        if not fields["rewards"].size:
            return
        if fields["rewards"].shape[1] != n_envs:
            fields = _regrouped(fields, n_envs)
        priorities, extras = fields.pop("priorities")[-buffer.buffer_size :], fields.pop("extras")
        self._write(Transitions(**fields), [[{}] * n_envs] * len(fields["rewards"]), extras)
        if self.priorities:
            positions = (buffer.pos - len(priorities) + np.arange(len(priorities))) % buffer.buffer_size
            self.priorities.set((positions[:, None] * n_envs + np.arange(n_envs)).ravel(), priorities.ravel())
            self.priorities.highest = max(float(priorities.max()), 1.0)


def discounted(bonus: Bonus, ahead: np.ndarray, counted: np.ndarray, discounts: np.ndarray) -> np.ndarray:
    """The discounted bonuses along each of :func:`chains`."""
    bonuses = np.zeros(ahead.shape, np.float32)
    bonuses[counted] = bonus(ahead[counted])
    return bonuses @ discounts


def _regrouped(fields: dict[str, Any], n_envs: int) -> dict[str, Any]:
    """Lay the environments' histories end to end, and cut that into ``n_envs`` columns."""
    length, old_envs = fields["rewards"].shape
    new_length = -(-length * old_envs // n_envs)
    places = np.arange(new_length * n_envs).reshape(n_envs, new_length).T % (length * old_envs)  # repeats pad the end
    fields = {name: take(field, (places % length, places // length)) for name, field in fields.items()}
    fields["truncated"] |= (places % length == length - 1) & ~fields["terminated"]
    return fields
