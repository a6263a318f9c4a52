"""What every algorithm is: settings, learners, a reward, and the loop that joins them."""

import inspect
from abc import abstractmethod
from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file, recursive_getattr
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import configure_logger, get_device, update_learning_rate
from stable_baselines3.common.vec_env import VecEnv

from sb3_derl.algorithms.collector import Collected, Collector
from sb3_derl.algorithms.from_stock import copy_weights, stock_arguments
from sb3_derl.algorithms.policies import check_model_spaces, checked_policy, is_small, takes_our_defaults
from sb3_derl.common.arrays import Observations, as_array, each, leaves
from sb3_derl.common.checks import merged
from sb3_derl.common.masks import check_masking, checked_masks, warn_of_missing_masks, with_masks
from sb3_derl.common.randomness import LOCK, Randomness
from sb3_derl.common.settings import complete_docstring
from sb3_derl.data.recorder import raw_observation_space
from sb3_derl.diagnostics.facts import facts_of
from sb3_derl.diagnostics.record import STATE
from sb3_derl.diagnostics.watch import Watch
from sb3_derl.exploration.behaviour import Decision
from sb3_derl.exploration.config import ModelConfig
from sb3_derl.learning.config import LearnerConfig
from sb3_derl.learning.learner import Learner, Task
from sb3_derl.learning.networks.base import Actor
from sb3_derl.learning.on_policy import OnPolicyLearner
from sb3_derl.rewards import AdaptiveCount, IntrinsicReward
from sb3_derl.rewards.runner import RewardRunner
from sb3_derl.saving.files import File
from sb3_derl.saving.model_file import (
    COUNTERS,
    EPISODE_LOGS,
    Contents,
    Spaces,
    check_env,
    load_attributes,
    load_parameters,
    read,
    write,
)
from sb3_derl.sb3_compat.export import export
from sb3_derl.sb3_compat.mirrors import Mirror
from sb3_derl.sb3_compat.refusals import check_held, check_subclass, unused_methods
from sb3_derl.sb3_compat.step_locals import StepLocals
from sb3_derl.sb3_compat.stock_arguments import without_meaningless
from sb3_derl.states.coverage import Coverage
from sb3_derl.states.encoder import StateEncoder

#: Over this last share of a call of ``learn``, an automatic learning rate falls to this share of itself.
COOLDOWN = 0.3
LAST_RATE = 0.05


class Algorithm(BaseAlgorithm):
    """A subclass says which learners there are, who acts, and what each learner is given."""

    #: The learner that the stock arguments configure and that ``predict`` uses.
    main_class: ClassVar[type[Learner]]
    _config_class: ClassVar[type[ModelConfig]]
    _main_role: ClassVar[str]

    #: What ``learning_rate="auto"`` stands for.
    _usual_rate: ClassVar[float] = 1e-3

    _config: Any
    #: The learning rate that was chosen for ``"auto"``. Only while the model keeps it does it fall at the end.
    _automatic_rate: float | None = None
    _last_obs: Observations
    _collector: Collector | None = None
    _last_obs_as_left: Observations = None
    #: While a model is being loaded: its reward's state, and its file.
    _saved: tuple[Any, File] | None = None
    #: Whether version 1.0 or 1.1 began this model, so that ``"auto"`` keeps the meaning that it had there.
    _has_legacy_rules = False
    _is_built = False
    _is_learning = False
    _round_began = 0
    _has_warned_of_masks = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls, "main_class"):
            return
        stock = cls.main_class.stock
        check_subclass(cls, stock)
        if cls.__module__.startswith("sb3_derl."):
            complete_docstring(cls, cls._config_class, cls.main_class.config_class)
            stock.register(cls)  # exporters and loggers choose their branch by isinstance

    # Building

    def __init__(self, arguments: dict[str, Any]) -> None:
        """``arguments`` are the ``locals()`` of a public constructor."""
        arguments = without_meaningless(self.main_class.stock, arguments)
        if arguments["learning_rate"] == "auto":
            arguments["learning_rate"] = self._automatic_rate = self._usual_rate
        config = self._config_class.from_arguments({"use_masking": False, "correction": None, **arguments})
        main_config = self.main_class.config_class.from_arguments(arguments)
        policy = checked_policy(type(self), arguments["policy"])
        env = arguments["env"]
        if env is not None:
            env = maybe_make_env(env, config.verbose)
            self._check_spaces(env.observation_space, env.action_space)
        elif arguments["_init_setup_model"]:
            raise ValueError(f"{type(self).__name__} needs an environment")
        shared = {
            name: arguments[name] for name in ("stats_window_size", "verbose", "device", "use_sde") if name in arguments
        }
        super().__init__(policy, env, 0.0, support_multi_env=True, **shared)

        self._config = config
        self._main_config = main_config
        self._setting_names = [name for name in (*config.names(), *main_config.names()) if name in arguments]
        self._policy_choice = policy
        self._chooses_device = arguments["device"] == "auto"
        self._mirrors: list[Mirror] = []
        self._show_settings()
        if self.env is not None:
            self._reward_space = raw_observation_space(self.env)
        if arguments["_init_setup_model"]:
            self._setup_model()

    def _check_spaces(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        check_model_spaces(observation_space, action_space)

    def _setup_model(self) -> None:
        self._setup_lr_schedule()
        if not self._saved:  # a saved model has the defaults of its own day
            self._add_defaults()
        if self._chooses_device and is_small(self._policy_choice, self.policy_kwargs, self.observation_space):
            self.device = th.device("cpu")
        self.set_random_seed(self.seed)
        self._random = Randomness(self.device)
        self._main = self._build_learner(self.main_class, self._main_role, self._main_config, self._policy_choice)
        self._learners = self._build_learners()
        self._runner = self._build_runner()
        if self._saved and self._runner:  # now, since the reward may turn out to be another than today's "auto"
            self._runner.load(*self._saved)
        self._coverage = self._build_coverage()
        self._watch = Watch(self._reward_space, self.n_envs, self._coverage)
        self._connect()
        self._random.take_over()
        self._show_settings()
        self._built_in_attributes = set(vars(self))
        self._is_built = True

    def _setup_lr_schedule(self) -> None:
        """``lr_schedule`` always follows ``learning_rate``."""

    def _policy_defaults(self) -> dict[str, Any]:
        return {}

    def _add_defaults(self) -> None:
        if takes_our_defaults(self._policy_choice):
            self._main_config.complete(policy_kwargs=merged(self._policy_defaults(), self.policy_kwargs))
            self._show_settings()

    def _build_learner(self, cls: type[Learner], role: str, config: LearnerConfig, policy: Any) -> Learner:
        task = Task(self.observation_space, self.action_space, self.n_envs, self.device)
        algorithm = cls.build_algorithm(config, policy, task)
        network = cls.network_class(algorithm.policy)(algorithm.policy, role, self._scale_inputs())
        if config.normalize_values:
            network.start_values_at_zero()
        learner = cls(config, algorithm, network, self._random)
        # The stock `save` would pickle this model's settings, which the stock `load` cannot all use.
        vars(algorithm)["save"] = partial(export, learner)
        learner.show_state()
        return learner

    def _scale_inputs(self) -> bool | str:
        return False

    def _build_learners(self) -> dict[str, Learner]:
        """All learners by their roles, which are also their names in saved files."""
        return {self._main_role: self._main}

    def _build_runner(self) -> RewardRunner | None:
        if self._config.intrinsic_reward is None:
            return None
        return RewardRunner(
            self._config.intrinsic_reward,
            self._config.intrinsic_reward_kwargs,
            self._reward_space,
            self.action_space,
            self.n_envs,
            self._main_config.gamma,
            self.device,
            int(self._random.rng.integers(2**63)),
        )

    def _build_coverage(self) -> Coverage:
        """It shares the reward's notion of a state, if that has one."""
        if isinstance(self.reward_module, AdaptiveCount):
            return Coverage(self.reward_module.encoder, trains_encoder=False)
        return Coverage(StateEncoder(self._reward_space, self.action_space, np.random.default_rng(0)))

    def _connect(self) -> None:
        """Build whatever stands between the environments and the learners."""

    @classmethod
    def from_stock(cls, stock: BaseAlgorithm | File, env: GymEnv | str | None = None, **kwargs: Any) -> Self:
        """A new model whose main learner starts with a stock model's networks, and so with its actions.

        :param stock: the model, or its file.
        :param env: by default, that model's own.
        :param kwargs: further arguments. Of the stock model's settings, only ``gamma`` and ``use_sde`` carry over.
        """
        source, arguments = stock_arguments(cls, stock, kwargs)
        model = cls(env=source.get_env() if env is None else env, **arguments)  # type: ignore[call-arg]
        copy_weights(source, model)
        return model

    # Settings

    def _show_settings(self) -> None:
        """Put every setting where a script looks for it: on the model, and on the stock algorithms."""
        self._mirrors = self._make_mirrors()

    def _make_mirrors(self) -> list[Mirror]:
        mirrors = [
            Mirror(self._config, self, [name for name in self._config.names() if name in self._setting_names]),
            Mirror(self._main_config, self, [*self._main_config.names(), "lr_schedule"]),
        ]
        for learner in vars(self).get("_learners", {}).values():
            names = [name for name in learner.config.names() if name != "policy_kwargs"]
            mirrors.append(Mirror(learner.config, learner.algorithm, [*names, "lr_schedule"]))
        return mirrors

    def _adopt_settings(self) -> None:
        """Take in what a script has assigned to a held algorithm, which cannot tell us itself."""
        if any([mirror.adopt() for mirror in self._mirrors]):  # noqa: C419  (every mirror must have its turn)
            self._show_settings()

    def __setattr__(self, name: str, value: Any) -> None:
        if "_mirrors" in vars(self) and (name in self._setting_names or name == "lr_schedule"):
            self._adopt_settings()
            config = self._config if name in self._config.names() else self._main_config
            setattr(config, name, value)
            self._show_settings()
            return
        if self._is_built and name not in vars(self) and not isinstance(getattr(type(self), name, None), property):
            self._check_new_attribute(name)
        elif self._is_built and name == "device" and get_device(value) != self.device:
            raise ValueError("device cannot change on a model that is built. Pass it to the constructor, or to load.")
        elif self._is_built and name in ("policy_class", "observation_space", "action_space", "n_envs"):
            if value != vars(self)[name]:
                raise ValueError(f"{name} cannot change on a model that is built.")
        super().__setattr__(name, value)

    def _check_new_attribute(self, name: str) -> None:
        stock = self._main.algorithm
        if name in unused_methods(type(self), type(stock)):
            raise ValueError(f"{name} cannot be replaced: it is never called here. Use a callback instead.")
        if name in vars(stock) and name not in ("save", "_logger"):
            raise ValueError(f"{name} cannot be set: the {self._main_role} keeps its own.")

    def __getattr__(self, name: str) -> Any:
        """What else the stock algorithm has, such as ``actor`` or ``q_net``, is the main learner's."""
        if "_main" in vars(self):
            self._main.show_state()
            if name in vars(self._main.algorithm):
                return vars(self._main.algorithm)[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def policy(self) -> Any:
        """The main learner's policy, which ``predict`` uses."""
        return self._main.policy

    @policy.setter
    def policy(self, policy: BasePolicy) -> None:
        raise ValueError("policy cannot be replaced or compiled. To start from a stock model, use from_stock.")

    @property
    def _n_updates(self) -> int:
        return self._main.n_updates

    @_n_updates.setter
    def _n_updates(self, count: int) -> None:
        if "_main" in vars(self):
            self._main.n_updates = count

    @property
    def reward_module(self) -> IntrinsicReward | None:
        """The intrinsic reward, or ``None`` if there is none."""
        return self._runner.module if self._runner else None

    @property
    def exploration_state(self) -> Any:
        """What :func:`sb3_derl.diagnose` reads."""
        return self._watch

    @property
    def rollout_buffer(self) -> Any:
        """The main learner's rollout so far, as in SB3. Edits to its rewards, advantages and returns count."""
        if not isinstance(self._main, OnPolicyLearner):
            raise AttributeError(f"{type(self).__name__} has no rollout_buffer")
        self._hand_over()
        return self._main.open_view().buffer

    @rollout_buffer.setter
    def rollout_buffer(self, buffer: Any) -> None:
        raise ValueError("rollout_buffer cannot be replaced. To change its length, set n_steps.")

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._last_obs_as_left = None

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if self._is_built:
            self._random.reseed()

    # Acting

    @property
    def _uses_masks(self) -> bool:
        return False

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Any]:
        """The main learner's action and state, as in SB3. With ``action_masks`` the action is a legal one."""
        with LOCK:
            if action_masks is None:
                if self._uses_masks and not self._has_warned_of_masks:
                    self._has_warned_of_masks = True
                    warn_of_missing_masks()
                return super().predict(observation, state, episode_start, deterministic)
            if isinstance(self.action_space, spaces.Box):
                raise ValueError("action_masks cannot apply to Box actions")
            self.policy.set_training_mode(False)
            tensors, is_batch = self.policy.obs_to_tensor(observation)
            observations = each(as_array, tensors)
            masks = checked_masks(action_masks, self.action_space, len(leaves(observations)[0]))
            masked = with_masks(observations, masks)
            actions, state = self._main.network.predict(masked, deterministic, state, episode_start)
        actions = actions.reshape(-1, *self.action_space.shape)  # type: ignore[misc]
        return actions if is_batch else actions.squeeze(axis=0), state

    @abstractmethod
    def _decide(self, collector: Collector) -> Decision:
        """The next action in each environment."""

    @abstractmethod
    def _distribute(self, steps: Collected, bonus: np.ndarray) -> None:
        """Give the learners the latest steps."""

    @abstractmethod
    def _bonus_weight(self) -> float:
        """The present weight of the bonus."""

    def _begin_episodes(self, envs: list[int], raw_observations: Observations) -> None:
        """These environments are about to take an episode's first step."""

    def _restart(self, raw_observations: Observations) -> None:
        """The environments were reset, so the next steps do not follow on from the last."""
        for learner in self._learners.values():
            learner.restart()
        if self._runner:
            self._runner.restart()

    def _train_others(self, is_round_over: bool) -> None:
        """Update any learner but the main one whose turn has come."""

    # Learning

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
        self._check_env()
        has_callback = bool(callback) or progress_bar
        if reset_num_timesteps:
            self._last_obs_as_left = None
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name or type(self).__name__, progress_bar
        )
        if self._runner:
            self._runner.announce(self.logger, self.verbose)
        iteration = 0
        logged_at = self._log_clock(iteration)
        shown = StepLocals(locals())
        callback.on_training_start(shown, globals())
        self._inspect()
        self._is_learning = True
        self._watch.listen(self.logger)
        try:
            while self.num_timesteps < total_timesteps and self._collect_round(
                callback if has_callback else None, shown
            ):
                iteration += 1
                shown["iteration"] = iteration
                if log_interval and self._log_clock(iteration) - logged_at >= log_interval:
                    logged_at = self._log_clock(iteration)
                    self.dump_logs(iteration)
                if (arguments := self._main.take_due()) is not None:
                    self.train(**arguments)
        except BaseException:
            self._last_obs = self._collector = None  # a step may be half recorded, so the next learn() starts anew
            raise
        finally:
            self._is_learning = False
            self._watch.stop_listening(self.logger)
        self._record_details(is_last=True)
        callback.on_training_end()
        return self

    def train(self, gradient_steps: int = 1, batch_size: int = 64) -> None:
        """Update the main learner: on the rollout just collected, or for so many steps on the replay."""
        if self._main.steps_wanted():
            raise ValueError("train() needs a whole rollout. Call learn(), which collects one for each update.")
        self._train_main()

    def _train_main(self, **arguments: int) -> None:
        if "_logger" not in vars(self):
            self.set_logger(configure_logger(self.verbose))
            self._custom_logger = False
        self._synchronize()
        self._update_learning_rate(self._main.optimizers())
        self._main.train(**arguments)

    def _update_learning_rate(self, optimizers: list[th.optim.Optimizer] | th.optim.Optimizer) -> None:
        rate = self._main_config.lr_schedule(max(self._current_progress_remaining, 0.0))
        steps = self._total_timesteps - self._num_timesteps_at_start
        if self._main_config.learning_rate == self._automatic_rate and self._is_learning and steps:
            # Smaller steps at the end leave a policy that is as good as those before it were on average.
            # It goes by the start of the round, so that a loop over short calls of `learn` is not slowed.
            remaining = (self._total_timesteps - self._round_began) / steps
            rate *= min(max(remaining / COOLDOWN, LAST_RATE), 1)
        self.logger.record("train/learning_rate", rate)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            update_learning_rate(optimizer, rate)

    def _check_env(self) -> None:
        if self.env is None:
            raise ValueError("This model has no environment to learn in. Pass env to load(), or call set_env().")
        if self._runner and (space := raw_observation_space(self.env)) != self._reward_space:
            raise ValueError(f"The reward was built for {self._reward_space}, and would now see {space}")
        check_masking(self.env, self._uses_masks, "use_masking" in self._setting_names)

    def _inspect(self) -> None:
        """Take the model as it now is: a script may have changed any part of it."""
        self._synchronize()
        foreign = [name for name in self._config.names() if name not in ("seed", "verbose", "tensorboard_log")]
        for role, learner in self._learners.items():
            check_held(role, learner.algorithm, foreign)
            learner.inspect()
        self._watch.facts = self._facts()

    def _facts(self) -> dict[str, Any]:
        """What a diagnosis needs to know about this model."""
        return facts_of(self) | (self._runner.facts() if self._runner else {})

    def _synchronize(self) -> None:
        """Bring the learners up to the model's settings and clock."""
        self._adopt_settings()
        self._update_current_progress_remaining(self.num_timesteps, max(self._total_timesteps, 1))
        for learner in self._learners.values():
            learner.follow(self.num_timesteps, self._current_progress_remaining, self.logger)

    def _log_clock(self, iteration: int) -> int:
        """What ``log_interval`` counts."""
        return iteration

    def _collect_round(self, callback: BaseCallback | None, shown: StepLocals) -> bool:
        """Collect until the main learner's update is due. False if a callback asked to stop."""
        main = self._main
        main.begin_rollout()
        self._round_began = self.num_timesteps
        if callback:
            callback.on_rollout_start()
        self._adopt_settings()
        self._current_collector()
        shown.begin_round(self.num_timesteps, self._episode_num)
        while main.steps_wanted():
            count = max(min(learner.steps_wanted() for learner in self._learners.values()), 1)
            goes_on = self._collect(callback, shown, count)
            self._train_others(is_round_over=not main.steps_wanted())
            if not goes_on:
                return False
        main.end_rollout()
        if callback:
            callback.on_rollout_end()
        return True

    def _current_collector(self) -> Collector:
        """A new one if the environments were reset or replaced, by ``learn`` or by a callback."""
        env: VecEnv = self.env  # type: ignore[assignment]
        if self._last_obs is None:
            self._last_obs = env.reset()
        if self._collector is None or self._last_obs is not self._last_obs_as_left:
            actors = {role: Actor(own.network, self.n_envs, self._random) for role, own in self._learners.items()}
            self._collector = Collector(env, self._last_obs, self.num_timesteps, self._uses_masks, actors)
            self._last_obs = self._last_obs_as_left = self._collector.recorder.observations
            self._watch.start(env)
            self._restart(self._collector.recorder.raw_observations)
        return self._collector

    def _collect(self, callback: BaseCallback | None, shown: StepLocals, count: int) -> bool:
        """Take up to ``count`` steps, during which no learner changes. False if a callback asked to stop."""
        collector = self._current_collector()
        recorder = collector.recorder
        state = vars(self)  # at every step, `__setattr__` would cost as much as the policy
        for learner in self._learners.values():
            learner.network.prepare()
        with_sde = [learner for learner in self._learners.values() if learner.algorithm.use_sde]
        goes_on = True
        for _ in range(count):
            for learner in with_sde:
                learner.renew_noise(len(collector))
            decision = self._decide(collector)
            actions = self._within_bounds(decision.actions)
            result = collector.step(actions)
            state["num_timesteps"] += self.n_envs
            if callback:  # the step is recorded afterwards, so that edits in place count
                self._show_step(shown, collector, decision, actions)
                goes_on = shown.call(callback, self.env, result)
            ended = collector.record(decision, actions, result, self.num_timesteps)
            if self._watch.peeks:
                self._watch.peek()
            was_reset = self._last_obs is not self._last_obs_as_left
            if not was_reset:
                state["_last_obs"] = state["_last_obs_as_left"] = recorder.observations
            state["_last_episode_starts"] = collector.episode_starts
            if ended:
                self._update_info_buffer(result[3], result[2])
                state["_episode_num"] += len(ended)
                self._begin_episodes(ended, recorder.raw_observations)
            if was_reset or not goes_on:
                break
            if callback and self._main.is_watched:
                self._hand_over()
        self._hand_over()
        return goes_on

    def _within_bounds(self, actions: np.ndarray) -> np.ndarray:
        space = self.action_space
        if not isinstance(space, spaces.Box):
            return actions
        actions = actions.reshape(-1, *space.shape)
        if self._main.acts_squashed:
            return self.policy.unscale_action(actions)
        return np.minimum(np.maximum(actions, space.low), space.high)

    def _show_step(self, shown: StepLocals, collector: Collector, decision: Decision, actions: np.ndarray) -> None:
        """Give a callback this step under the stock algorithm's names."""
        shown.show_on_policy(self, self._main, collector, decision, actions)

    def _hand_over(self) -> None:
        """Give the learners the steps recorded so far."""
        collector = self._collector
        if collector is None or not len(collector):
            return
        self._synchronize()
        steps = collector.take()
        bonus = np.zeros_like(steps.raw.rewards)
        if self._runner:
            self._runner.gamma = self._main_config.gamma
            bonus = collector.recorder.blank(self._runner.bonus(steps.raw))
        self._distribute(steps, bonus)

    def _record_details(self, is_last: bool = False) -> None:
        self._watch.record(self.logger, self._total_timesteps, is_last)
        for learner in self._learners.values():
            learner.record_details()
            learner.show_state()
        if self._runner:
            self._runner.record(self.logger, self._bonus_weight())

    def dump_logs(self, iteration: int = 0) -> None:
        self._synchronize()
        self._record_details()
        OnPolicyAlgorithm.dump_logs(self, iteration)  # type: ignore[arg-type]

    # Saving

    def _memories(self) -> dict[str, Any]:
        """What is saved beside the learners and the reward: objects with a ``state_dict`` of plain data, by name."""
        return {STATE: self._watch}

    def _torch_parts(self) -> dict[str, Any]:
        prefixes = {role: f"{role}." if len(self._learners) > 1 else "" for role in self._learners}
        parts = {role: learner.torch_parts() for role, learner in self._learners.items()}
        return {prefixes[role] + name: part for role, own in parts.items() for name, part in own.items()}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return list(self._torch_parts()), []

    def _saved_modules(self) -> dict[str, Any]:
        """A subclass may name more than ours."""
        ours = self._torch_parts()
        return {name: ours.get(name) or recursive_getattr(self, name) for name in self._get_torch_save_params()[0]}

    def get_parameters(self) -> dict[str, dict]:
        return {name: part.state_dict() for name, part in self._saved_modules().items()}

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        parameters = load_path_or_dict
        if not isinstance(parameters, dict):
            parameters = load_from_zip_file(parameters, device=device, load_data=False)[1]
        if "policy" in parameters and len(self._learners) > 1 and (exact_match or parameters is not load_path_or_dict):
            name = type(self).__name__
            raise ValueError(f"These are a stock model's parameters, whose networks may differ. Use {name}.from_stock.")
        load_parameters(self, self._saved_modules(), parameters, exact_match)

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save every learner, optimizer and counter, and the reward's state. The file is replaced atomically.

        As in SB3, public attributes that you added to the model are saved too, unless named in ``exclude``.
        A setting that is named there has its default when loaded.
        """
        self._adopt_settings()
        settings = {"policy": self._policy_choice, **{name: vars(self)[name] for name in self._setting_names}}
        modules, variables = self._get_torch_save_params()
        left_out = self._built_in_attributes | {name.partition(".")[0] for name in (*modules, *variables)}
        left_out |= set(self._excluded_save_params()) - set(include or ())
        contents = Contents(
            settings=settings,
            spaces=Spaces(self.observation_space, self.action_space, self._reward_space, self.n_envs),
            state={
                "counters": {name: vars(self)[name] for name in COUNTERS},
                "learners": {role: learner.state_dict() for role, learner in self._learners.items()},
                "episode_logs": {name: list(vars(self)[name] or ()) for name in EPISODE_LOGS},
                "last_observations": self._last_obs,
                "reward": self._runner.state() if self._runner else None,
                "automatic_rate": self._automatic_rate,
                "has_legacy_rules": self._has_legacy_rules,
                "memories": {name: memory.state_dict() for name, memory in self._memories().items()},
                "added_attributes": {k: v for k, v in vars(self).items() if k not in left_out and k[0] != "_"},
            },
            parameters=self.get_parameters(),
            variables={name: recursive_getattr(self, name) for name in variables},
        )
        write(path, type(self), contents, set(exclude or ()), set(include or ()))

    @classmethod
    def load(
        cls,
        path: File,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load a saved model. ``kwargs`` replace saved settings, but cannot change the reward or the networks."""
        contents = read(path, cls, custom_objects, print_system_info, kwargs)
        model = cls(env=env, device=device, _init_setup_model=False, **contents.settings)  # type: ignore[call-arg]
        cls._restore(model, contents, path, force_reset)
        return model

    def _restore(self, contents: Contents, path: File, force_reset: bool) -> None:
        state = contents.state
        if self.env is None:
            self.observation_space, self.action_space, _, self.n_envs = contents.spaces
        else:
            check_env(self.env, contents.spaces)
        self._reward_space = contents.spaces.reward_space
        if (self._config.intrinsic_reward is None) != (state["reward"] is None):
            saved = state["reward"] and state["reward"]["name"]
            raise ValueError(f"{path} was trained with intrinsic_reward={saved!r}, which cannot change")
        self._automatic_rate = self._automatic_rate or state.get("automatic_rate")
        self._has_legacy_rules = state.get("has_legacy_rules", True)
        self._saved = state["reward"], path
        self._setup_model()
        self._saved = None

        self.set_parameters(contents.parameters, device=self.device)
        load_attributes(self, contents, self._stats_window_size)
        for role, learner in self._learners.items():
            learner.load_state_dict(state["learners"][role])
            learner.show_state()
        for name, memory in self._memories().items():
            if name in state["memories"]:
                memory.load_state_dict(state["memories"][name])
        if not force_reset and self.n_envs == contents.spaces.n_envs:
            self._last_obs = state["last_observations"]
