"""The replay's file: its steps, oldest first. A buffer of another class is kept whole."""

from typing import Any

import numpy as np

from sb3_derl.common.arrays import take
from sb3_derl.data.buffers import is_plain
from sb3_derl.data.replay import Replay
from sb3_derl.data.transitions import Transitions
from sb3_derl.saving.files import File, load_pickle, save_pickle
from sb3_derl.saving.migrations.models import migrate_replay

_KIND = "replay buffer"


def save_replay(replay: Replay, path: File) -> None:
    save_pickle(path, _KIND, replay_state(replay))


def replay_state(replay: Replay) -> dict[str, Any]:
    buffer, notes = replay.buffer, replay.current_notes()
    if not is_plain(buffer):
        return {"buffer": buffer, "extras": notes.extras}
    order = np.roll(np.arange(buffer.size()), -buffer.pos) if buffer.full else slice(buffer.pos)
    terminated = buffer.dones[order] > buffer.timeouts[order]
    priorities = notes.priorities.priorities[: notes.ends.size] if notes.priorities else np.ones(notes.ends.size)
    return {
        "observations": take(buffer.observations, order),
        "actions": buffer.actions[order],
        "next_observations": take(buffer.next_observations, order),
        "rewards": buffer.rewards[order],
        "terminated": terminated,
        "truncated": notes.ends[order] & ~terminated,
        "priorities": priorities.reshape(notes.ends.shape)[order],
        "extras": take(notes.extras, order),
    }


def load_replay(replay: Replay, path: File) -> None:
    """Replace the steps with the file's, which may come from another number of environments."""
    state = migrate_replay(load_pickle(path, _KIND))
    if "buffer" in state:
        replay.use(state["buffer"])
        replay.current_notes().extras = state["extras"]
        return
    fields = {name: state[name] for name in (*Transitions.__dataclass_fields__, "priorities", "extras")}
    replay.check_spaces(fields["observations"], fields["actions"])
    replay.use(None)
    buffer, n_envs = replay.buffer, replay.buffer.n_envs
    if not fields["rewards"].size:
        return
    if fields["rewards"].shape[1] != n_envs:
        fields = _regrouped(fields, n_envs)
    priorities, extras = fields.pop("priorities")[-buffer.buffer_size :], fields.pop("extras")
    replay.write(Transitions(**fields), [[{}] * n_envs] * len(fields["rewards"]), extras)
    if tree := replay.current_notes().priorities:
        positions = (buffer.pos - len(priorities) + np.arange(len(priorities))) % buffer.buffer_size
        tree.set((positions[:, None] * n_envs + np.arange(n_envs)).ravel(), priorities.ravel())
        tree.highest = max(float(priorities.max()), 1.0)


def _regrouped(fields: dict[str, Any], n_envs: int) -> dict[str, Any]:
    """Lay the environments' histories end to end, and cut that into ``n_envs`` columns."""
    length, old_envs = fields["rewards"].shape
    new_length = -(-length * old_envs // n_envs)
    places = np.arange(new_length * n_envs).reshape(n_envs, new_length).T % (length * old_envs)  # repeats pad the end
    fields = {name: take(field, (places % length, places // length)) for name, field in fields.items()}
    fields["truncated"] |= (places % length == length - 1) & ~fields["terminated"]
    return fields
