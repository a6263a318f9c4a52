"""The collection loop that all four algorithms share."""

import inspect
from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_derl.algorithms import saving
from sb3_derl.algorithms.learner import Learner
from sb3_derl.algorithms.settings import MODEL_ARGUMENTS, by_name, learner_settings
from sb3_derl.common.checks import check_switches, choice
from sb3_derl.common.recorder import Recorder, raw_observation_space
from sb3_derl.common.spaces import check_spaces, parts
from sb3_derl.common.storage import File
from sb3_derl.common.transitions import Observations, Transitions, leaves
from sb3_derl.rewards import IntrinsicReward
from sb3_derl.rewards.runner import RewardRunner, coefs

Self = TypeVar("Self", bound="CollectingAlgorithm")

_MAIN_ATTRIBUTES = ("lr_schedule", "_n_updates", "replay_buffer", "q_net", "q_net_target")


class CollectingAlgorithm(BaseAlgorithm):
    """Steps the environments, computes the bonus, and feeds one or two learners.

    The main learner's stock settings, such as ``gamma``, read and write as attributes of the model.
    """

    #: The learner that the stock arguments configure and that ``predict`` uses.
    _main_class: ClassVar[type[Learner]]
    #: Where our defaults for it differ from SB3's.
    _main_defaults: ClassVar[dict[str, Any]]

    intrinsic_reward: Any
    intrinsic_reward_kwargs: dict[str, Any] | None
    intrinsic_coef: Any
    extrinsic_coef: Any
    _last_obs: Observations
    _own_names: tuple[str, ...] = ()

    def __init__(self, policy: Any, env: GymEnv | str | None, *args: Any, **kwargs: Any) -> None:
        stock = self._main_class.stock
        given = by_name(stock, args, kwargs)
        set_up = given.pop("_init_setup_model", True)
        shared = {name: given.pop(name, default) for name, default in MODEL_ARGUMENTS.items()}
        name = f"{type(self).__name__} argument"
        main_settings = learner_settings(stock, policy, self._main_defaults, given, name, [*self._own_names, *shared])
        if env is not None:
            env = maybe_make_env(env, shared["verbose"])
            self._check_spaces(env.observation_space, env.action_space)
        elif set_up:
            raise ValueError(f"{type(self).__name__} needs an environment")
        if isinstance(policy, str):
            policy = choice("policy", policy, self.policy_aliases)
        super().__init__(
            policy, env, 0.0, support_multi_env=True, use_sde=main_settings.get("use_sde", False), **shared
        )
        for name in (*main_settings, "_n_updates"):
            vars(self).pop(name, None)
        self._main_settings = main_settings
        self._policy_choice = policy
        if self.env is not None:
            self._reward_space = raw_observation_space(self.env)
        if set_up:
            self._setup_model()

    def _adopt(self, **settings: Any) -> None:
        """Make this library's own settings attributes of the model, to be saved with it."""
        check_switches(settings, type(self))
        vars(self).update(settings)
        self._own_names += tuple(settings)

    def _check_spaces(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        check_spaces(observation_space, action_space)
        for space in (*leaves(parts(observation_space)), action_space):
            if np.any(getattr(space, "start", 0)):
                raise ValueError(f"SB3's policies need spaces that start at 0, unlike {space}. Shift it in a wrapper.")

    def __getattr__(self, name: str) -> Any:
        state = vars(self)
        if "_main" in state and (name in state["_main_settings"] or name in _MAIN_ATTRIBUTES):
            return getattr(state["_main"], name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        state = vars(self)
        if name not in state and "_main" in state and (name in state["_main_settings"] or name in _MAIN_ATTRIBUTES):
            setattr(state["_main"], name, value)
            if name in state["_main_settings"]:
                state["_main_settings"][name] = value
            if name == "learning_rate":
                state["_main"]._setup_lr_schedule()
        else:
            super().__setattr__(name, value)

    def _setup_model(self) -> None:
        coefs(self)  # refuses a bad one now
        self.set_random_seed(self.seed)
        self._main: Learner = self._main_class.build(self, self._policy_choice, self._main_settings)
        self.policy = self._main.policy
        self._learners = self._build_learners()
        self._runner: RewardRunner | None = None
        if self.intrinsic_reward is not None:
            self._runner = RewardRunner(
                self.intrinsic_reward,
                self.intrinsic_reward_kwargs,
                self._reward_space,
                self.action_space,
                self.n_envs,
                self._main.gamma,
                self.device,
                int(self._rng.integers(2**63)),
            )
        self._recorder: Recorder | None = None
        self._built_in_attributes = set(vars(self))

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        self._rng = np.random.default_rng(np.random.randint(2**32, dtype=np.int64))

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._recorder = None

    @property
    def reward_module(self) -> IntrinsicReward | None:
        """The intrinsic reward, or ``None`` if there is none."""
        return self._runner.module if self._runner else None

    @abstractmethod
    def _build_learners(self) -> dict[str, Learner]:
        """Build whatever goes with the main learner. Returns all learners, by their names in saved files."""

    @abstractmethod
    def _act(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        """An action for each environment, flat and unclipped, and its log-probability."""

    @abstractmethod
    def _distribute(self, seen: Transitions, raw: Transitions, log_probs: np.ndarray, bonus: np.ndarray) -> None:
        """Give the learners the latest steps: as the agent saw them, and as they were before ``VecNormalize``."""

    def _begin_episodes(self, envs: list[int], raw_observations: Observations) -> None:
        """These environments are about to take an episode's first step."""

    def _restart(self) -> None:
        """The environments were reset, so the next steps do not follow on from the last."""
        for learner in self._learners.values():
            learner.restart()
        if self._runner:
            self._runner.restart()

    def _memories(self) -> dict[str, Any]:
        """Anything else to save: objects with a ``state_dict`` of plain data, by name."""
        return {}

    def learn(
        self: Self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = -1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train, as in SB3. ``log_interval`` is by default the stock algorithm's; ``None`` logs nothing."""
        if log_interval == -1:
            log_interval = inspect.signature(self._main_class.stock.learn).parameters["log_interval"].default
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

    def _log_clock(self, iteration: int) -> int:
        """What ``log_interval`` counts."""
        return iteration

    def _collect_round(self, env: VecEnv, callback: BaseCallback) -> bool:
        """Collect until the main learner's update is due. The others train on their own cadence meanwhile."""
        callback.on_rollout_start()
        learners = self._learners.values()
        while self._main.steps_wanted():
            go_on = self._collect(env, callback, min(learner.steps_wanted() for learner in learners))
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
            learner.actor.prepare()
        noisy = [learner for learner in self._learners.values() if learner.use_sde]
        is_box = isinstance(self.action_space, spaces.Box)
        drawn, drawn_log_probs, go_on = [], [], True
        for step in range(n_steps):
            for learner in noisy:
                if step == 0 or (learner.sde_sample_freq > 0 and step % learner.sde_sample_freq == 0):
                    learner.policy.reset_noise(self.n_envs)  # type: ignore[operator]
            actions, log_probs = self._act(self._last_obs)
            clipped_actions = self._within_bounds(actions) if is_box else actions
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            self.num_timesteps += self.n_envs
            ended = recorder.add(clipped_actions, new_obs, rewards, dones, infos, self.num_timesteps)
            drawn.append(actions)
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

        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        seen, raw = recorder.take()
        bonus = self._runner.bonus(raw) if self._runner else np.zeros_like(raw.rewards)
        self._distribute(
            replace(seen, actions=np.array(drawn)) if is_box else seen, raw, np.array(drawn_log_probs), bonus
        )
        return go_on

    def _within_bounds(self, actions: np.ndarray) -> np.ndarray:
        space: Any = self.action_space
        actions = actions.reshape(-1, *space.shape)
        return self.policy.unscale_action(actions) if self.policy.squash_output else actions.clip(space.low, space.high)

    def _record_details(self) -> None:
        for learner in self._learners.values():
            learner.record_details()
        if self._runner:
            self._runner.record(self.logger, coefs(self, self._current_progress_remaining)[0])

    def dump_logs(self, iteration: int = 0) -> None:
        self._record_details()
        OnPolicyAlgorithm.dump_logs(self, iteration)  # type: ignore[arg-type]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        owners = [f"{name}." for name in self._learners] if len(self._learners) > 1 else [""]
        return [owner + part for owner in owners for part in ("policy", "policy.optimizer")], []

    def save(self, path: File, exclude: Any = None, include: Any = None) -> None:
        """Save every learner, optimizer and counter, and the reward's state. The file is replaced atomically.

        As in SB3, public attributes that you added to the model are saved too, unless named in ``exclude``.
        """
        saving.save(self, path, set(exclude or ()) - set(include or ()))

    @classmethod
    def load(
        cls: type[Self],
        path: File,
        env: GymEnv | None = None,
        device: Any = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load a saved model. ``kwargs`` replace saved settings, but cannot change the reward or the networks."""
        return saving.load(cls, path, env, device, custom_objects, print_system_info, force_reset, kwargs)
