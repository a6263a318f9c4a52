"""What every algorithm is: SB3's interface, in front of a loop and a method."""

import inspect
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file, recursive_getattr
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import check_for_correct_spaces, configure_logger, update_learning_rate

from sb3_derl.algorithms.building import build_learner, build_parts
from sb3_derl.algorithms.checkpoint import load_parameters, restore, state_of, torch_parts
from sb3_derl.algorithms.from_stock import copy_weights, stock_arguments
from sb3_derl.algorithms.loop import Loop
from sb3_derl.algorithms.method import Method, Parts
from sb3_derl.algorithms.policies import check_model_spaces, checked_policy, is_recurrent, is_small, takes_our_defaults
from sb3_derl.common.checks import merged
from sb3_derl.common.masks import check_masking, warn_of_missing_masks
from sb3_derl.common.randomness import LOCK, Randomness
from sb3_derl.common.settings import complete_docstring
from sb3_derl.data.recorder import raw_observation_space
from sb3_derl.diagnostics.facts import facts_of
from sb3_derl.diagnostics.record import STATE
from sb3_derl.diagnostics.watch import Watch
from sb3_derl.exploration.config import ModelConfig
from sb3_derl.learning.learner import Learner, Task
from sb3_derl.learning.networks.recurrent import lstm_states
from sb3_derl.learning.on_policy import OnPolicyLearner
from sb3_derl.rewards import IntrinsicReward
from sb3_derl.saving import model_file
from sb3_derl.saving.files import File
from sb3_derl.sb3_compat import refusals
from sb3_derl.sb3_compat.masked_predict import predict_with_masks
from sb3_derl.sb3_compat.mirrors import ShownSettings
from sb3_derl.sb3_compat.recurrent import as_recurrent_ppo
from sb3_derl.sb3_compat.rollout_view import view_of
from sb3_derl.sb3_compat.step_locals import StepLocals
from sb3_derl.sb3_compat.stock_arguments import without_meaningless


class Algorithm(BaseAlgorithm):
    """A subclass gives the constructor's signature, and says which learners and which method there are."""

    #: The learner that the stock arguments configure and that ``predict`` uses.
    main_class: ClassVar[type[Learner]]
    _config_class: ClassVar[type[ModelConfig]]
    _main_role: ClassVar[str]

    _config: Any
    _is_built = False
    _has_warned_of_masks = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls, "main_class"):
            return
        stock = cls.main_class.stock
        refusals.check_subclass(cls, stock)
        if cls.__module__.startswith("sb3_derl."):
            complete_docstring(cls, cls._config_class, cls.main_class.config_class)
            stock.register(cls)  # exporters and loggers choose their branch by isinstance

    # Building

    def __init__(self, arguments: dict[str, Any]) -> None:
        """``arguments`` are the ``locals()`` of a public constructor."""
        arguments = without_meaningless(self.main_class.stock, arguments)
        config = self._config_class.from_arguments({"use_masking": False, "correction": None, **arguments})
        main_config = self.main_class.config_class.from_arguments(arguments)
        policy = checked_policy(type(self), arguments["policy"])
        env = arguments["env"]
        if env is not None:
            env = maybe_make_env(env, config.verbose)
            self._check_spaces(env.observation_space, env.action_space)
        elif arguments["_init_setup_model"]:
            raise ValueError(f"{type(self).__name__} needs an environment")
        shared = ("stats_window_size", "verbose", "device", "use_sde")
        super().__init__(
            policy, env, 0.0, support_multi_env=True, **{k: arguments[k] for k in shared if k in arguments}
        )

        self._config = config
        self._main_config = main_config
        self._policy_choice = policy
        self._chooses_device = arguments["device"] == "auto"
        #: While a model is being loaded: its reward's state, and its file.
        self._saved: tuple[Any, File] | None = None
        self._settings = ShownSettings(self, config, main_config, arguments)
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
        task = Task(self.observation_space, self.action_space, self.n_envs, self.device, self._config.scales_inputs)
        build = partial(build_learner, task=task, random=self._random)
        self._main = build(self.main_class, self._main_role, self._main_config, self._policy_choice)
        learners = self._build_learners(build)
        self._parts = build_parts(self._config, learners, self._main, self._reward_space, self._saved)
        self._method = self._build_method(self._parts)
        self._watch = Watch(self._reward_space, self.n_envs, self._parts.coverage)
        self._loop = Loop(self, self._parts, self._method, self._settings, self._watch)
        self._random.take_over()
        self._settings.show_on(learners.values())
        self._built_in_attributes = set(vars(self))
        self._is_built = True

    def _setup_lr_schedule(self) -> None:
        """``lr_schedule`` always follows ``learning_rate``."""

    def _policy_defaults(self) -> dict[str, Any]:
        return {}

    def _add_defaults(self) -> None:
        if takes_our_defaults(self._policy_choice):
            self._main_config.complete(policy_kwargs=merged(self._policy_defaults(), self.policy_kwargs))
            self._settings.show()

    def _build_learners(self, build: Any) -> dict[str, Learner]:
        """All learners by their roles. ``build`` makes one from its class, role, config and policy."""
        return {self._main_role: self._main}

    @abstractmethod
    def _build_method(self, parts: Parts) -> Method: ...

    @classmethod
    def from_stock(cls, stock: BaseAlgorithm | File, env: GymEnv | str | None = None, **kwargs: Any) -> Self:
        """A new model whose main learner starts with a stock model's networks, and so with its actions.

        :param stock: the model, or its file.
        :param env: by default, that model's own.
        :param kwargs: further arguments. Of the stock model's settings, only ``gamma`` and ``use_sde`` carry over.
        """
        source, arguments = stock_arguments(cls, stock, kwargs)
        model = cls(env=source.get_env() if env is None else env, **arguments)  # type: ignore[call-arg]
        cls._take_policy(model, source)
        return model

    def _take_policy(self, source: BaseAlgorithm) -> None:
        copy_weights(source, self)

    # Attributes

    def __setattr__(self, name: str, value: Any) -> None:
        if "_settings" in vars(self) and name in self._settings:
            return self._settings.assign(name, value)
        if self._is_built:
            refusals.check_assignment(self, self._main, name, value)
        super().__setattr__(name, value)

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
        return self._parts.runner.module if self._parts.runner else None

    @property
    def _last_lstm_states(self) -> RNNStates:
        """As in RecurrentPPO: the main learner's, after the last step."""
        network, collector = self._main.network, self._loop.collector
        if (state := network.blank_state(self.n_envs)) is None:
            raise AttributeError("_last_lstm_states")
        return lstm_states(state if collector is None else collector.states[network.role], self.device)

    @_last_lstm_states.setter
    def _last_lstm_states(self, states: RNNStates) -> None:
        raise ValueError("_last_lstm_states cannot be set. Each episode starts from a blank state.")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """With a recurrent policy, ``isinstance`` takes the model for a RecurrentPPO."""
        return as_recurrent_ppo(type(self)) if is_recurrent(vars(self).get("_policy_choice", "")) else type(self)

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return object.__new__, (type(self),), vars(self)

    @property
    def exploration_state(self) -> Any:
        """What :func:`sb3_derl.diagnose` reads."""
        return self._watch

    @property
    def rollout_buffer(self) -> Any:
        """The main learner's rollout so far, as in SB3. Edits to its rewards, advantages and returns count."""
        if not isinstance(self._main, OnPolicyLearner):
            raise AttributeError(f"{type(self).__name__} has no rollout_buffer")
        self._loop.hand_over()
        return view_of(self._main).buffer

    @rollout_buffer.setter
    def rollout_buffer(self, buffer: Any) -> None:
        raise ValueError("rollout_buffer cannot be replaced. To change its length, set n_steps.")

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        if self._is_built:
            self._loop.expect_a_reset()

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if self._is_built:
            self._random.reseed()

    # Acting and learning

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
            if action_masks is not None:
                network = self._main.network
                return predict_with_masks(network, observation, state, episode_start, deterministic, action_masks)
            if self._method.uses_masks and not self._has_warned_of_masks:
                self._has_warned_of_masks = True
                warn_of_missing_masks()
            return super().predict(observation, state, episode_start, deterministic)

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
        env = self._checked_env()
        has_callback = bool(callback) or progress_bar
        if reset_num_timesteps:
            self._loop.expect_a_reset()
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name or type(self).__name__, progress_bar
        )
        if self._parts.runner:
            self._parts.runner.announce(self.logger, self.verbose)
        iteration = 0
        shown = StepLocals(locals())
        callback.on_training_start(shown, globals())

        # Take the model as it now is: a script may have changed any part of it.
        self._loop.synchronize()
        for learner in self._parts.learners.values():
            refusals.check_held(learner, self._config)
            learner.inspect()
        self._watch.facts = facts_of(self) | self._method.facts()
        if self._parts.runner:
            self._watch.facts |= self._parts.runner.facts()

        with self._loop.infos.labelling_rows(env) if len(self._parts.learners) > 1 else nullcontext():
            self._loop.run(callback if has_callback else None, shown, log_interval)
        self._record(is_last=True)
        callback.on_training_end()
        return self

    def _checked_env(self) -> Any:
        if self.env is None:
            raise ValueError("This model has no environment to learn in. Pass env to load(), or call set_env().")
        if self._parts.runner and (space := raw_observation_space(self.env)) != self._reward_space:
            raise ValueError(f"The reward was built for {self._reward_space}, and would now see {space}")
        check_masking(self.env, self._method.uses_masks, "use_masking" in self._settings)
        return self.env

    def train(self, gradient_steps: int = 1, batch_size: int = 64) -> None:
        """Update the main learner: on the rollout just collected, or for so many steps on the replay."""
        main = self._main
        if main.is_on_policy and main.steps_wanted():
            raise ValueError("train() needs a whole rollout. Call learn(), which collects one for each update.")
        if "_logger" not in vars(self):
            self.set_logger(configure_logger(self.verbose))
            self._custom_logger = False
        self._loop.synchronize()
        self._update_learning_rate(main.optimizers())
        main.train(**{} if main.is_on_policy else {"gradient_steps": gradient_steps, "batch_size": batch_size})

    def _update_learning_rate(self, optimizers: list[th.optim.Optimizer] | th.optim.Optimizer) -> None:
        rate = self._main_config.rate(self._current_progress_remaining, self._loop.call_remaining)
        self.logger.record("train/learning_rate", rate)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            update_learning_rate(optimizer, rate)

    def _record(self, is_last: bool = False) -> None:
        """Log what is too costly to work out at every update."""
        self._watch.record(self.logger, self._total_timesteps, is_last)
        self._watch.facts |= self._method.facts()
        for learner in self._parts.learners.values():
            learner.record_details()
            learner.show_state()
        if self._parts.runner:
            self._parts.runner.record(self.logger, self._method.bonus_weight())
        self._method.record(self.logger)
        self._loop.infos.record()

    def dump_logs(self, iteration: int = 0) -> None:
        if not self._main.is_on_policy:
            self.logger.record("time/episodes", self._episode_num, exclude="tensorboard")
        self._loop.synchronize()
        self._record()
        OnPolicyAlgorithm.dump_logs(self, iteration)  # type: ignore[arg-type]

    # Saving

    def _memories(self) -> dict[str, Any]:
        return {"coverage": self._parts.coverage, STATE: self._watch, **self._method.memories()}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return list(torch_parts(self._parts)), []

    def _saved_modules(self) -> dict[str, Any]:
        """A subclass may name more than ours."""
        ours = torch_parts(self._parts)
        return {name: ours.get(name) or recursive_getattr(self, name) for name in self._get_torch_save_params()[0]}

    def get_parameters(self) -> dict[str, dict]:
        return {name: part.state_dict() for name, part in self._saved_modules().items()}

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        parameters = load_path_or_dict
        if not isinstance(parameters, dict):
            parameters = load_from_zip_file(parameters, device=device, load_data=False)[1]
        is_whole = exact_match or parameters is not load_path_or_dict
        if "policy" in parameters and len(self._parts.learners) > 1 and is_whole:
            name = type(self).__name__
            raise ValueError(f"These are a stock model's parameters, whose networks may differ. Use {name}.from_stock.")
        load_parameters(self, self._saved_modules(), parameters, exact_match)

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save every learner, optimizer and counter, and the reward's state. The file is replaced atomically.

        As in SB3, public attributes that you added to the model are saved too, unless named in ``exclude``.
        A setting that is named there has its default when loaded.
        """
        modules, variables = self._get_torch_save_params()
        left_out = self._built_in_attributes | {name.partition(".")[0] for name in (*modules, *variables)}
        left_out |= set(self._excluded_save_params()) - set(include or ())
        contents = model_file.Contents(
            settings={"policy": self._policy_choice, **self._settings.values()},
            spaces=model_file.Spaces(self.observation_space, self.action_space, self._reward_space, self.n_envs),
            state=state_of(self, self._parts, self._memories(), left_out),
            parameters=self.get_parameters(),
            variables={name: recursive_getattr(self, name) for name in variables},
        )
        model_file.write(path, type(self), contents, set(exclude or ()), set(include or ()))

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
        contents = model_file.read(path, cls, custom_objects, print_system_info, kwargs)
        if env is not None:  # first, or the constructor would blame the policy
            env = cls._wrap_env(maybe_make_env(env, 0))
            check_for_correct_spaces(env, contents.spaces.observation_space, contents.spaces.action_space)
        model = cls(env=env, device=device, _init_setup_model=False, **contents.settings)  # type: ignore[call-arg]
        cls._restore(model, contents, path, force_reset)
        return model

    def _restore(self, contents: model_file.Contents, path: File, force_reset: bool) -> None:
        saved = contents.spaces
        if self.env is None:
            self.observation_space, self.action_space, _, self.n_envs = saved
        self._reward_space = saved.reward_space
        self._saved = contents.state["reward"], path
        self._setup_model()
        self._saved = None
        restore(self, self._parts, self._memories(), contents)
        if not force_reset and self.n_envs == saved.n_envs:
            self._last_obs = contents.state["last_observations"]
