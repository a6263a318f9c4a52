"""Draws a task's parts from a seed, and puts them together."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_derl_envs._base import enlarge, whole_number
from sb3_derl_envs.bystanders import Bystanders
from sb3_derl_envs.drawn_jobs import JOBS, Job
from sb3_derl_envs.drawn_views import JobEnv
from sb3_derl_envs.hazards import Gate, Hazard, Wind
from sb3_derl_envs.wrappers import Coin, NoisyRewards, RescaleRewards

# Each part's choices, with their words in a task's sentence.
_JOBS = {
    "maze": "Walk through a maze",
    "key and door": "Fetch a key, then pass a door",
    "point": "Steer a point past a wall",
    "lock": "Open a combination lock",
    "car": "Drive a weak car out of a valley",
}
_NEW = {"nothing": "nothing", "start": "the start", "goal": "the goal", "layout": "the layout"}
_VIEWS = {"one-hot": "a one-hot", "picture": "a picture", "coordinates": "coordinates", "sensor": "a noisy sensor"}
_BYSTANDERS = {
    "none": "no bystanders",
    "drift": "{} values that drift",
    "wanderers": "{} coordinates of things that wander",
    "waves": "{} waves",
    "constant": "{} values that are drawn for each episode",
    "action noise": "{} random bits that one action switches on",
    "place noise": "{} random bits that one place switches on",
}
_HEED = {"none": "nothing", "light": "a light at a gate", "guard": "a guard on a round", "wind": "a wind"}
_REWARDS = {
    "plain": "a plain reward",
    "coin": "a coin",
    "decoy": "a decoy",
    "step cost": "a cost for each step",
    "noise": "noisy rewards",
    "units": "rewards in other units",
}
#: The fewest and the most values of each kind of bystander. Any other kind has 4 to 16.
_COUNTS = {"drift": (4, 60), "wanderers": (4, 10)}


@dataclass(frozen=True)
class Draw:
    """One choice for each part of a task. As text, it is a sentence."""

    job: str
    new: str
    view: str
    bystanders: str
    n_bystanders: int
    is_blended: bool
    heed: str
    reward: str

    @classmethod
    def from_seed(cls, task_seed: int) -> "Draw":
        """Each part is drawn evenly from the choices that the earlier ones leave."""
        rng = np.random.default_rng([task_seed, 0])

        def one_of(choices: Any, without: Any = ()) -> str:
            return str(rng.choice([choice for choice in choices if choice not in without]))

        new = one_of(_NEW)
        job = one_of(_JOBS, without=("lock", "car") if new in ("goal", "layout") else ())
        view = one_of(_VIEWS, without=("coordinates", "sensor") if new == "layout" else ())
        bystanders = one_of(_BYSTANDERS, without=["none"]) if rng.random() < 2 / 3 else "none"
        fewest, most = _COUNTS.get(bystanders, (4, 16))
        count = 2 * int(rng.integers(fewest // 2, most // 2 + 1)) * (bystanders != "none")
        is_blended = rng.random() < 1 / 3 and bystanders != "none" and view != "picture"
        # A car cannot wait at a gate. On a grid, walls would catch an agent that ignores the wind.
        hazards = {"car": ["wind"], "point": ["light", "guard", "wind"]}.get(job, ["light", "guard"])
        heed = one_of(hazards) if rng.random() < 1 / 2 else "none"
        # A decoy would end the episode on the car's only way, or at the place of the noise.
        reward = one_of(_REWARDS, without=["decoy"] if job == "car" or bystanders == "place noise" else ())
        return cls(job, new, view, bystanders, count, is_blended, heed, reward)

    def __str__(self) -> str:
        bystanders = _BYSTANDERS[self.bystanders].format(self.n_bystanders)
        return (
            f"{_JOBS[self.job]}, with {_NEW[self.new]} new in each episode, seen as {_VIEWS[self.view]} "
            f"{'blended with' if self.is_blended else 'with'} {bystanders}, heeding {_HEED[self.heed]}, "
            f"with {_REWARDS[self.reward]}."
        )


class Drawn(gym.Env[np.ndarray, Any]):
    """A whole task, drawn from a seed. ``info["is_success"]`` says whether its goal was reached.

    ``draw`` is what was drawn, and ``parts`` is the same as text by name, with ``actions`` and ``layout``. ``policy``
    is the name of the policy that suits the view, and ``mark`` is the share of successes that counts as solved.

    :param task_seed: decides the task. ``reset(seed=...)`` decides only its episodes.
    :param bystanders: ``False`` leaves them out, and changes nothing else.
    :param for_scoring: if ``True``, an episode's return is 1 if it succeeds, and otherwise 0.
    :param render_mode: ``"rgb_array"`` or ``None``.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self, task_seed: int = 100, bystanders: bool = True, for_scoring: bool = False, render_mode: str | None = None
    ) -> None:
        task_seed = whole_number("task_seed", task_seed, 0, 2**32 - 1)
        for name, value in {"bystanders": bystanders, "for_scoring": for_scoring}.items():
            if not isinstance(value, bool):
                raise ValueError(f"{name} must be True or False, not {value!r}")
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}")
        self.render_mode, self._for_scoring = render_mode, for_scoring
        draw = Draw.from_seed(task_seed)
        self.draw = draw if bystanders else replace(draw, bystanders="none", n_bystanders=0, is_blended=False)

        rng = np.random.default_rng([task_seed, 1])
        self._job = JOBS[draw.job](draw.new, rng)
        self._board = JobEnv(self._job, draw.view, rng)
        self._hazard = _hazard(self._board, self._job, draw.heed)
        env = _with_reward(self._hazard or self._board, self._job, draw.reward, rng)
        self._env = _with_bystanders(env, self._job, self.draw, task_seed)
        self.observation_space, self.action_space = self._env.observation_space, deepcopy(self._env.action_space)
        self._seen: np.ndarray | None = None

        self.policy = "CnnPolicy" if draw.view == "picture" else "MlpPolicy"
        self.mark = 0.7 if draw.new == "layout" else 0.9
        self.parts = {
            **{part: getattr(self.draw, part) for part in ("job", "new", "view", "bystanders", "heed", "reward")},
            "blended": "yes" if self.draw.is_blended else "no",
            "actions": type(self.action_space).__name__,
            "layout": "new" if draw.new == "layout" else "fixed",
        }

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._seen, info = self._env.reset(seed=seed)
        return self._seen, info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._seen, reward, terminated, truncated, info = self._env.step(self._checked(action))
        return self._seen, float(info["is_success"] if self._for_scoring else reward), terminated, truncated, info

    def _checked(self, action: Any) -> Any:
        if isinstance(self.action_space, spaces.Discrete):
            if int(action) == action and 0 <= action < self.action_space.n:
                return int(action)
        elif np.shape(action) == self.action_space.shape and np.isfinite(action).all():
            return action
        raise ValueError(f"The action must be in {self.action_space}, not {action!r}")

    def scripted_action(self, heeds: bool = True) -> Any:
        """The next action of a policy that solves the task, with no memory and from what the agent sees.

        :param heeds: if ``False``, it ignores the light, the guard or the wind.
        """
        action, may_enter_gate = self._job.script()
        if heeds and self._hazard and self._hazard.is_active:
            if isinstance(self._hazard, Wind):
                return self._job.reverse(action)
            if may_enter_gate:
                return deepcopy(self._job.wait)
        return action

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        if self.draw.view == "picture" and self._seen is not None:
            return enlarge(self._seen)
        picture = self._board.picture()
        return enlarge(self._hazard.paint(picture) if self._hazard else picture)


def _hazard(env: gym.Env, job: Job, heed: str) -> Hazard | None:
    if heed == "wind":
        return Wind(env, job.reverse)
    return None if heed == "none" else Gate(env, job.is_in_gate, keeper=heed)


def _with_reward(env: gym.Env, job: Job, reward: str, rng: np.random.Generator) -> gym.Env:
    if reward == "coin":
        return Coin(env, job.is_lured, 0.05)
    if reward == "decoy":
        return Coin(env, job.is_lured, 0.1, ends_episode=True)
    if reward == "step cost":
        return RescaleRewards(env, shift=-0.5 / job.max_steps)
    if reward == "noise":
        return NoisyRewards(env, 0.01)
    return RescaleRewards(env, scale=rng.choice([0.001, 1000.0])) if reward == "units" else env


def _with_bystanders(env: gym.Env, job: Job, draw: Draw, task_seed: int) -> gym.Env:
    if draw.bystanders == "none":
        return env
    is_on: Any = {"action noise": job.is_noisy_action, "place noise": job.is_lured}.get(draw.bystanders)
    kind = "noise" if is_on else draw.bystanders
    return Bystanders(env, kind, draw.n_bystanders, is_on, blend_seed=task_seed if draw.is_blended else None)
