"""The collection loop that every algorithm shares."""

import inspect
import warnings
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecEnv

from sb3_derl.algorithms.saving import SavedAlgorithm
from sb3_derl.common.arrays import Observations, leaves
from sb3_derl.common.checks import choice, integer, mapping, merged, optional
from sb3_derl.common.randomness import Randomness
from sb3_derl.common.settings import Setting, anything, checked_settings, complete_docstring
from sb3_derl.common.spaces import check_spaces, parts
from sb3_derl.data.recorder import Recorder, raw_observation_space
from sb3_derl.data.transitions import Transitions
from sb3_derl.learning.learner import Learner
from sb3_derl.learning.settings import stock_defaults
from sb3_derl.rewards import IntrinsicReward
from sb3_derl.rewards.registry import checked_reward
from sb3_derl.rewards.runner import RewardRunner, coefs, weight

#: Stock arguments with no meaning here, and why.
MEANINGLESS = {
    **dict.fromkeys(
        ("exploration_fraction", "exploration_initial_eps", "exploration_final_eps"), "the explorer does the exploring"
    ),
    **dict.fromkeys(("rollout_buffer_class", "rollout_buffer_kwargs"), "rollouts do not go through SB3's buffer"),
    "optimize_memory_usage": "n-step returns need every step's next observation",
    "use_sde_at_warmup": "the explorer acts from the first step",
}


def without_meaningless(stock: type, settings: dict[str, Any], meant: Iterable[str] = ()) -> dict[str, Any]:
    """``settings`` with SB3's defaults for those that have no meaning here, after one warning."""
    defaults = {name: value for name, value in stock_defaults(stock).items() if name in MEANINGLESS.keys() - set(meant)}
    given = [name for name, value in defaults.items() if (settings.get(name, value) or None) != (value or None)]
    if given:
        reasons = "; ".join(f"{name} ({MEANINGLESS[name]})" for name in given)
        warnings.warn(f"Ignoring what has no meaning here: {reasons}", stacklevel=5)
    return {**settings, **defaults}


def has_own_policy(policy: Any) -> bool:
    """A class of the user's own may fix the arguments that our defaults would set."""
    return not isinstance(policy, str) and not policy.__module__.startswith("stable_baselines3.")


class CollectingAlgorithm(SavedAlgorithm):
    """Steps the environments, computes the bonus, and feeds one or two learners.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"``, or a class that is not recurrent.
    :param env: an environment, a VecEnv, or a registered id.
    :param stats_window_size: the episodes that ``rollout/*`` averages over.
    :param tensorboard_log: the folder for TensorBoard's logs.
    :param verbose: 1 prints the logs.
    :param seed: seeds the model and its environments.
    :param device: ``"cpu"``, ``"cuda"`` or ``"auto"``.
    :param _init_setup_model: whether to build the networks now.
    :param intrinsic_reward: a registered name, an ``IntrinsicReward`` subclass, ``"auto"``, or ``None``.
    :param intrinsic_reward_kwargs: the reward's settings.
    """

    #: The learner that the stock arguments configure and that ``predict`` uses.
    main_class: ClassVar[type[Learner]]
    _policy_defaults: ClassVar[dict[str, Any]] = {}

    intrinsic_reward = Setting(optional(lambda _, reward: checked_reward(reward)), fixed=True)
    intrinsic_reward_kwargs = Setting(mapping, fixed=True)
    intrinsic_coef = Setting(weight)
    extrinsic_coef = Setting(weight)
    stats_window_size = Setting(integer, fixed=True)
    tensorboard_log: Any = Setting(anything)
    verbose: Any = Setting(anything)
    seed: Any = Setting(anything, fixed=True)
    device: Any = Setting(lambda _, device: get_device(device), fixed=True)
    _last_obs: Observations

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("sb3_derl.") and "__init__" in vars(cls):
            complete_docstring(cls)

    def __init__(self, arguments: dict[str, Any]) -> None:
        """``arguments`` are the ``locals()`` of a public constructor."""
        settings = {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        policy, env, set_up = (settings.pop(name) for name in ("policy", "env", "_init_setup_model"))
        settings = checked_settings(type(self), without_meaningless(self.main_class.stock, settings))
        if env is not None:
            env = maybe_make_env(env, settings["verbose"])
            self._check_spaces(env.observation_space, env.action_space)
        elif set_up:
            raise ValueError(f"{type(self).__name__} needs an environment")
        if isinstance(policy, str):
            policy = choice("policy", policy, self.policy_aliases)
        shared = {
            name: settings[name] for name in ("stats_window_size", "verbose", "device", "use_sde") if name in settings
        }
        super().__init__(policy, env, 0.0, support_multi_env=True, **shared)
        vars(self).update(settings)
        self._policy_choice, self._setting_names = policy, [name for name in settings if name != "device"]
        if self.env is not None:
            self._reward_space = raw_observation_space(self.env)
        if set_up:
            self._setup_model()

    def _check_spaces(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        check_spaces(observation_space, action_space)
        for space in (*leaves(parts(observation_space)), action_space):
            if np.any(getattr(space, "start", 0)):
                raise ValueError(f"SB3's policies need spaces that start at 0, unlike {space}. Shift it in a wrapper.")

    def _setup_model(self) -> None:
        self._add_defaults()
        self._build()

    def _add_defaults(self) -> None:
        if not has_own_policy(self._policy_choice):
            vars(self)["policy_kwargs"] = merged(self._policy_defaults, self.policy_kwargs)

    def _build(self) -> None:
        super().set_random_seed(self.seed)
        self._random = Randomness(self.device)
        self._main = self.main_class(self, self._policy_choice, self._random)
        self._learners = self._build_learners()
        self._runner = None
        if self.intrinsic_reward is not None:
            self._runner = RewardRunner(
                self.intrinsic_reward,
                self.intrinsic_reward_kwargs,
                self._reward_space,
                self.action_space,
                self.n_envs,
                self._main.gamma,
                self.device,
                int(self._random.rng.integers(2**63)),
            )
        self._random.take_over()
        self._recorder: Recorder | None = None
        self._built_in_attributes = set(vars(self))

    @property
    def policy(self) -> Any:
        """The main learner's policy, which ``predict`` uses."""
        return self._main.policy

    @policy.setter
    def policy(self, policy: Any) -> None:
        raise ValueError("policy cannot be replaced. Load the other's weights into it with load_state_dict.")

    @property
    def _n_updates(self) -> int:
        return self._main.n_updates

    @_n_updates.setter
    def _n_updates(self, count: int) -> None:
        if hasattr(self, "_main"):
            self._main.load_state_dict({**self._main.state_dict(), "_n_updates": count})

    @property
    def reward_module(self) -> IntrinsicReward | None:
        """The intrinsic reward, or ``None`` if there is none."""
        return self._runner.module if self._runner else None

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        self._random.reseed()

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._recorder = None

    @abstractmethod
    def _build_learners(self) -> dict[str, Learner]:
        """Build whatever goes with the main learner. Returns all learners, by their names in saved files."""

    @abstractmethod
    def _act(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        """An action for each environment, flat and unclipped, and its log-probability."""

    @abstractmethod
    def _distribute(
        self, seen: Transitions, raw: Transitions, log_probs: np.ndarray, bonus: np.ndarray, infos: list
    ) -> None:
        """Give the learners the latest steps: as the agent saw them, and as they were before ``VecNormalize``."""

    def _begin_episodes(self, envs: list[int], raw_observations: Observations) -> None:
        """These environments are about to take an episode's first step."""

    def _restart(self) -> None:
        """The environments were reset, so the next steps do not follow on from the last."""
        for learner in self._learners.values():
            learner.restart()
        if self._runner:
            self._runner.restart()

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = -1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train, as in SB3. ``log_interval`` is by default the stock algorithm's; ``None`` logs nothing."""
        if log_interval == -1:
            log_interval = inspect.signature(self.main_class.stock.learn).parameters["log_interval"].default
        if self.env is None:
            raise ValueError("This model has no environment to learn in. Pass env to load(), or call set_env().")
        if raw_observation_space(self.env) != self._reward_space and self._runner:
            raise ValueError(
                f"The reward was built for {self._reward_space}, and would now see {raw_observation_space(self.env)}"
            )
        carries_on = not reset_num_timesteps and self._last_obs is not None and self._recorder is not None
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name or type(self).__name__, progress_bar
        )
        if not carries_on:
            self._recorder = Recorder(self.env, self._last_obs, self.num_timesteps)
            self._restart()
            self._begin_episodes(list(range(self.n_envs)), self._recorder.raw_observations)
        if self._runner:
            self._runner.announce(self.logger, self.verbose)
        callback.on_training_start(locals(), globals())
        for learner in self._learners.values():
            learner.inspect()
        self._tell_time()

        iteration, logged_at = 0, self._log_clock(0)
        try:
            while self.num_timesteps < total_timesteps and self._collect_round(self.env, callback):
                iteration += 1
                if log_interval and self._log_clock(iteration) - logged_at >= log_interval:
                    logged_at = self._log_clock(iteration)
                    self.dump_logs(iteration)
                self._main.update()
        except BaseException:
            self._last_obs = None  # a step may be half recorded, so the next learn() starts from a reset
            raise
        self._record_details()
        callback.on_training_end()
        return self

    def _tell_time(self) -> None:
        self._update_current_progress_remaining(self.num_timesteps, max(self._total_timesteps, 1))
        for learner in self._learners.values():
            learner.follow(self.num_timesteps, self._current_progress_remaining, self.logger)

    def _log_clock(self, iteration: int) -> int:
        """What ``log_interval`` counts: rollouts, or for an off-policy algorithm episodes."""
        return iteration if isinstance(self._main, OnPolicyAlgorithm) else self._episode_num

    def _collect_round(self, env: VecEnv, callback: BaseCallback) -> bool:
        """Collect until the main learner's update is due. The others train on their own cadence meanwhile."""
        callback.on_rollout_start()
        learners = self._learners.values()
        while self._main.steps_wanted():
            go_on = self._collect(env, callback, max(min(learner.steps_wanted() for learner in learners), 1))
            for learner in learners:
                if learner is not self._main and not learner.steps_wanted():
                    learner.update()
            if not go_on:
                return False
        callback.on_rollout_end()
        return True

    def _collect(self, env: VecEnv, callback: BaseCallback, n_steps: int) -> bool:
        """Take up to ``n_steps`` steps, during which no learner changes. False if a callback asked to stop."""
        recorder = self._recorder
        assert recorder is not None
        for learner in self._learners.values():
            learner.network.prepare()
        noisy = [learner for learner in self._learners.values() if learner.use_sde]
        is_box = isinstance(self.action_space, spaces.Box)
        drawn, drawn_log_probs, all_infos, go_on = [], [], [], True
        for step in range(n_steps):
            for learner in noisy:
                learner.renew_noise(step)
            actions, log_probs = self._act(self._last_obs)
            clipped_actions = self._within_bounds(actions) if is_box else actions
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            self.num_timesteps += self.n_envs
            ended = recorder.add(clipped_actions, new_obs, rewards, dones, infos, self.num_timesteps)
            drawn.append(actions)
            all_infos.append(infos)
            drawn_log_probs.append(log_probs)
            callback.update_locals(locals())
            go_on = callback.on_step()
            self._last_obs, self._last_episode_starts = new_obs, dones
            if ended:
                self._update_info_buffer(infos, dones)
                self._episode_num += len(ended)
                self._begin_episodes(ended, recorder.raw_observations)
            if not go_on:
                break

        self._tell_time()
        seen, raw = recorder.take()
        if self._runner:
            self._runner.gamma = self._main.gamma
        bonus = self._runner.bonus(raw) if self._runner else np.zeros_like(raw.rewards)
        self._distribute(
            replace(seen, actions=np.array(drawn)) if is_box else seen, raw, np.array(drawn_log_probs), bonus, all_infos
        )
        return go_on

    def _within_bounds(self, actions: np.ndarray) -> np.ndarray:
        space: Any = self.action_space
        actions = actions.reshape(-1, *space.shape)
        return self.policy.unscale_action(actions) if self._main.acts_squashed else actions.clip(space.low, space.high)

    def _record_details(self) -> None:
        for learner in self._learners.values():
            learner.record_details()
        if self._runner:
            self._runner.record(self.logger, coefs(self, self._current_progress_remaining)[0])

    def dump_logs(self, iteration: int = 0) -> None:
        self._tell_time()
        self._record_details()
        OnPolicyAlgorithm.dump_logs(self, iteration)  # type: ignore[arg-type]
