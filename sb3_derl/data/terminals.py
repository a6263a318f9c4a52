"""Finding an episode's last observation, which a VecEnv hides in the step's info."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecMonitor, VecNormalize

from sb3_derl.common.arrays import Observations, each, leaves, take


class Terminals:
    def __init__(self, env: VecEnv, normalizer: VecNormalize | None) -> None:
        self._normalizer = normalizer if normalizer is not None and normalizer.norm_obs else None
        base = env.unwrapped
        self._dummy = base if isinstance(base, DummyVecEnv) else None
        # VecNormalize makes a copy of such a view, which then just equals the next episode's first observation.
        self._may_hide_a_view = self._normalizer is not None and not isinstance(base, DummyVecEnv | SubprocVecEnv)
        beneath = self._normalizer.venv if self._normalizer else None
        while type(beneath) is VecMonitor:
            beneath = beneath.venv
        # VecNormalize clips and rounds for good, but a DummyVecEnv keeps the infos that it gave out.
        self._has_raw = self._dummy is not None and beneath is self._dummy
        self._last_arrays: dict[int, Any] = {}
        #: Why :meth:`find` lost one.
        self.cause = (
            "The VecEnv ended an episode without its last observation in info['terminal_observation'], or the reset "
            "overwrote it."
        )

    def find(
        self, env: int, info: dict[str, Any], before: Observations, after: Observations
    ) -> tuple[Observations, Observations] | None:
        """Copies of it: as the agent saw it, and raw. ``None`` if it is lost.

        ``before`` and ``after`` are the observations of all environments, around the step that ended the episode.
        """
        terminal = info.get("terminal_observation")
        # EnvPool's adapter and Isaac Lab give a view of `after`, which by now shows the next episode.
        if terminal is None or np.may_share_memory(leaves(terminal)[0], leaves(after)[0]):
            return None
        if self._was_left_unchanged(env, terminal, take(after, env)):
            self.cause = (
                "A VecEnv wrapper changes the observations, but not info['terminal_observation'], as it should."
            )
            return None
        is_suspect = self._was_overwritten(env) or (self._may_hide_a_view and _are_equal(take(after, env), terminal))
        if is_suspect and not _are_equal(take(before, env), terminal):
            return None
        terminal = each(np.array, terminal)
        if self._normalizer is None:
            return terminal, terminal
        if self._has_raw and self._dummy is not None:
            return terminal, each(np.array, self._dummy.buf_infos[env]["terminal_observation"])
        return terminal, self._unnormalized(terminal)

    def _was_left_unchanged(self, env: int, terminal: Observations, first: Observations) -> bool:
        """Whether a wrapper has changed ``first``, the next episode's first observation, and not ``terminal``."""
        if isinstance(first, dict) != isinstance(terminal, dict) or (
            isinstance(first, dict) and first.keys() - terminal
        ):
            return True
        if not all(leaves(each(lambda a, b: np.squeeze(a).shape == np.squeeze(b).shape, first, terminal))):
            return True
        own = self._dummy.buf_infos[env].get("terminal_observation") if self._dummy else None
        if own is None or self._dummy is None or not _are_equal(own, terminal):
            return False
        return not _are_equal(self._first_of_dummy(env), first)

    def _first_of_dummy(self, env: int) -> Observations:
        assert self._dummy is not None
        return take(self._dummy.buf_obs.get(None, self._dummy.buf_obs), env)  # type: ignore[call-overload]

    def _was_overwritten(self, env: int) -> bool:
        """An environment that reuses one array has the reset's observation in it before SB3 makes a copy.

        That shows from its second episode on.
        """
        own = self._dummy.buf_infos[env].get("terminal_observation") if self._dummy else None
        if own is None or self._dummy is None:
            return False
        array = leaves(own)[0]
        is_reused = isinstance(array, np.ndarray) and np.may_share_memory(array, self._last_arrays.get(env, ()))
        self._last_arrays[env] = array
        return is_reused and _are_equal(self._first_of_dummy(env), own)

    def _unnormalized(self, terminal: Observations) -> Observations:
        assert self._normalizer is not None

        def like(raw: np.ndarray, seen: np.ndarray) -> np.ndarray:
            """A wrapper outside VecNormalize may have stacked frames, of which the last is the newest."""
            return seen[..., -raw.shape[-1] :] if seen.shape != raw.shape[1:] else seen

        def typed(raw: np.ndarray, value: np.ndarray) -> np.ndarray:
            return (value if raw.dtype.kind == "f" else np.rint(value)).astype(raw.dtype)

        raw = self._normalizer.old_obs
        shaped = each(like, raw, terminal)
        if any(a.shape[1:] != b.shape for a, b in zip(leaves(raw), leaves(shaped), strict=True)):
            return None
        return each(typed, raw, self._normalizer.unnormalize_obs(shaped))


def _are_equal(first: Observations, second: Observations) -> bool:
    return all(map(np.array_equal, leaves(first), leaves(second)))
