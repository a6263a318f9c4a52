"""Recording and reading episodes, in Minari's layout, and bringing them into the form that a model stores."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize, VecTransposeImage
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from sb3_derl.common.arrays import Observations, each, leaves, take
from sb3_derl.common.masks import choice_sizes, with_masks
from sb3_derl.common.spaces import is_float, parts
from sb3_derl.data.transitions import Transitions

FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")
_FLAG, _REWARD = spaces.Discrete(2), spaces.Box(-np.inf, np.inf, ())
_ROUNDING = 1e-5  # of an action's range
_LONGEST_EPISODE = 100_000


def record_episode(env: gym.Env, policy: Callable[[gym.Env, Any], Any]) -> dict[str, Any]:
    """Reset an environment and play one episode, for ``add_demonstrations``. It is cut off after 100,000 steps.

    :param env: one environment, and not a ``VecEnv``.
    :param policy: is given the environment and its observation, and returns an action.
    """
    if isinstance(env, VecEnv):
        raise ValueError("record_episode takes one Gymnasium environment, and not a VecEnv")
    observations = [each(np.array, env.reset()[0])]  # copies, since an environment may reuse its arrays
    steps: list[tuple] = []
    while len(steps) < _LONGEST_EPISODE:
        action = np.array(policy(env, observations[-1]))[()]
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(each(np.array, observation))
        steps.append((action, reward, terminated, truncated))
        if terminated or truncated:
            break
    return dict(zip(FIELDS, (observations, *zip(*steps, strict=True)), strict=True))


class Demonstration(NamedTuple):
    """One episode, with one more observation than steps. Its actions are as the environment received them."""

    observations: Observations
    actions: np.ndarray
    rewards: np.ndarray
    is_terminated: bool

    def steps(self, masked_space: Any = None) -> Transitions:
        """As one environment's. Given an action space, they come with masks, though the true ones are unknown.

        So after each step only the demonstrator's next action is allowed, and a value is taken from that alone.
        """
        observations = each(lambda array: array[:, None], self.observations)
        before, after = take(observations, slice(-1)), take(observations, slice(1, None))
        if masked_space is not None:
            sizes = choice_sizes(masked_space)
            # An action is chosen among all. A value is taken only from the next action, which is known to be legal.
            masks = np.zeros((len(self.actions), 1, sum(sizes)), bool)
            taken = np.cumsum(sizes) - sizes + self.actions.reshape(len(masks), -1)
            np.put_along_axis(masks[:-1, 0], taken[1:], True, axis=1)
            before, after = with_masks(before, np.ones_like(masks)), with_masks(after, masks)
        is_last = np.arange(len(self.rewards))[:, None] == len(self.rewards) - 1
        ends = is_last & self.is_terminated, is_last & (not self.is_terminated)
        return Transitions(before, self.actions[:, None], after, self.rewards[:, None], *ends)


def read(
    episodes: Iterable[Any], env: VecEnv | None, observation_space: spaces.Space, action_space: spaces.Space
) -> list[Demonstration]:
    """Checked copies of the episodes, as they would reach any ``VecNormalize``, or else the agent."""
    if isinstance(episodes, str | bytes | Mapping) or not isinstance(episodes, Iterable):
        raise ValueError(f"Demonstrations are a Minari dataset or a list of episodes, not a {type(episodes).__name__}")
    if (recorded := getattr(episodes, "action_space", action_space)) != action_space:
        raise ValueError(f"The demonstrations' actions are in {recorded}, and the model's in {action_space}")
    wrappers = _split_wrappers(env)[0]
    # Observations may come from the environment itself, or from any wrapper that transposes or stacks them.
    last_space = wrappers[-1].observation_space if wrappers else _innermost_space(env, observation_space)
    levels = [*(wrapper.venv.observation_space for wrapper in wrappers), last_space]
    demonstrations = []
    for index, episode in enumerate(episodes):
        try:
            fields = {name: _field(episode, name) for name in FIELDS}
            level = next((level for level, space in enumerate(levels) if _fits(fields["observations"], space)), 0)
            own = _checked(fields, levels[level], action_space)
        except ValueError as error:
            raise ValueError(f"Episode {index} of the demonstrations: {error}") from None
        demonstrations.append(own._replace(observations=_through(wrappers[level:], own.observations)))
    if not demonstrations:
        raise ValueError("The demonstrations have no episodes")
    _warn_if_useless(demonstrations)
    return demonstrations


def _warn_if_useless(demonstrations: list[Demonstration]) -> None:
    """These are valid episodes, but far more often they come from a mistake in recording."""
    if not any(own.rewards.any() for own in demonstrations):
        warnings.warn(
            "All rewards of the demonstrations are 0, so nothing shows that they are good, and the policy is not "
            "fitted to them. Record the rewards that the task pays.",
            stacklevel=4,
        )
    if not any((array != array[0]).any() for own in demonstrations for array in leaves(own.observations)):
        warnings.warn(
            "The demonstrations' observations never change within an episode. If the environment reuses its array "
            "or dict, record copy.deepcopy(observation).",
            stacklevel=4,
        )


def as_seen(demonstration: Demonstration, env: VecEnv | None) -> Demonstration:
    """After ``VecNormalize``, as it now is, and the wrappers outside it."""
    return demonstration._replace(observations=_through(_split_wrappers(env)[1], demonstration.observations))


def _split_wrappers(env: VecEnv | None) -> tuple[list[VecEnvWrapper], list[VecEnvWrapper]]:
    """From the inside out: those beneath a ``VecNormalize`` of observations, and the rest."""
    wrappers: list[VecEnvWrapper] = []
    while isinstance(env, VecEnvWrapper):
        wrappers.insert(0, env)
        env = env.venv
    cut = next((i for i, own in enumerate(wrappers) if isinstance(own, VecNormalize) and own.norm_obs), len(wrappers))
    beneath = wrappers[:cut]
    # What a wrapper of the user's own does cannot be repeated, so demonstrations must be as it gives them.
    for index, own in enumerate(wrappers[:cut]):
        is_known = isinstance(own, VecTransposeImage | VecFrameStack)
        if not is_known and own.observation_space != own.venv.observation_space:
            beneath = wrappers[index + 1 : cut]
    return beneath, wrappers[cut:]


def _innermost_space(env: VecEnv | None, observation_space: spaces.Space) -> spaces.Space:
    outer = _split_wrappers(env)[1]
    return outer[0].venv.observation_space if outer else observation_space


def _through(wrappers: list[VecEnvWrapper], observations: Observations) -> Observations:
    for wrapper in wrappers:
        if isinstance(wrapper, VecNormalize):
            observations = wrapper.normalize_obs(observations)
        elif isinstance(wrapper, VecTransposeImage):
            observations = each(np.ascontiguousarray, wrapper.transpose_observations(observations))
        elif isinstance(wrapper, VecFrameStack):
            observations = _stacked(wrapper.stacked_obs, observations)
    return observations


def _stacked(stack: StackedObservations, frames: Observations) -> Observations:
    """As in SB3, the frames from before an episode are zeros."""
    if isinstance(frames, dict):
        return {key: _stacked(stack.sub_stacked_observations[key], array) for key, array in frames.items()}
    padded = np.concatenate([np.zeros_like(frames[:1]).repeat(stack.n_stack - 1, axis=0), frames])
    return np.concatenate([padded[i : i + len(frames)] for i in range(stack.n_stack)], axis=stack.stack_dimension)


def _field(episode: Any, name: str) -> Any:
    value = episode.get(name) if isinstance(episode, Mapping) else getattr(episode, name, None)
    if value is None:
        found = ", ".join(map(str, episode)) if isinstance(episode, Mapping) else f"a {type(episode).__name__}"
        raise ValueError(f"{name} is missing. An episode has the fields {', '.join(FIELDS)}. Found: {found}")
    try:
        if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):  # as `step` returns them
            value = {key: [own[key] for own in value] for key in value[0]}
        return each(np.asarray, dict(value) if isinstance(value, Mapping) else value)
    except (ValueError, KeyError, TypeError):
        kinds = sorted({type(own).__name__ for own in value}) if isinstance(value, list | tuple) else []
        mixture = f". Its steps are of type {' and '.join(kinds)}" if len(kinds) > 1 else ""
        raise ValueError(f"{name} must have the same shape at every step{mixture}") from None


def _fits(observations: Observations, space: spaces.Space) -> bool:
    return each(lambda array: array.shape[1:], observations) == each(lambda part: part.shape, parts(space))


def _checked(fields: dict[str, Any], observation_space: spaces.Space, action_space: Any) -> Demonstration:
    length = max(array.shape[0] if array.ndim else 0 for array in leaves(fields["actions"]))
    if not length:
        raise ValueError("actions has no steps")
    observations = _members("observations", fields["observations"], observation_space, length + 1)
    actions = _members("actions", fields["actions"], action_space, length)
    if isinstance(action_space, spaces.Box):
        within = np.clip(actions, action_space.low, action_space.high)
        if (np.abs(actions - within) > _ROUNDING * (action_space.high - action_space.low)).any():
            raise ValueError(f"actions has values outside {action_space}. Clip them as the environment does.")
        actions = within
    rewards = _members("rewards", fields["rewards"], _REWARD, length)
    ends = {name: _members(name, fields[name], _FLAG, length) for name in ("terminations", "truncations")}
    for name, flags in ends.items():
        if flags[:-1].any():
            raise ValueError(f"{name} is true at step {flags.argmax()}, before the last. Give one episode at a time.")
    return Demonstration(observations, actions, rewards, bool(ends["terminations"][-1]))


def _members(name: str, values: Any, space: Any, count: int) -> Any:
    """A copy of ``count`` members of ``space``, in its own type. A Box of floats is not held to its bounds."""
    if isinstance(space, spaces.Dict):
        if not isinstance(values, dict) or values.keys() != space.keys():
            raise ValueError(f"{name} must be a dict with the keys {', '.join(space)}")
        return {key: _members(f"{name}[{key!r}]", values[key], space[key], count) for key in space}
    if isinstance(values, dict) or values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be an array of numbers")
    if values.shape != (count, *space.shape):
        is_miscounted = name.startswith("observations") and values.shape[:1] != (count,)
        more = ", with one more observation than actions" if is_miscounted else ""
        raise ValueError(f"{name} has the shape {values.shape}, and needs {(count, *space.shape)}{more}")
    with np.errstate(over="ignore", invalid="ignore"):
        typed = values.astype(space.dtype)
    if not (np.isfinite(values).all() and np.isfinite(typed).all()):
        raise ValueError(f"{name} has a NaN or an infinite value")
    if not is_float(space) and not ((typed == values).all() and all(map(space.contains, typed))):
        raise ValueError(f"{name} has values outside {space}")
    return typed
