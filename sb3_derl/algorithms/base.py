"""What every algorithm is built from."""

import warnings
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import check_for_correct_spaces, get_device

from sb3_derl.algorithms.saving import SavedAlgorithm
from sb3_derl.common.arrays import Observations, as_array, each, leaves
from sb3_derl.common.checks import choice, integer, mapping, merged, optional
from sb3_derl.common.masks import checked_masks, with_masks
from sb3_derl.common.randomness import Randomness
from sb3_derl.common.settings import Setting, anything, checked_settings, complete_docstring
from sb3_derl.common.spaces import check_spaces, is_picture, parts
from sb3_derl.common.storage import File, reading
from sb3_derl.data.recorder import raw_observation_space
from sb3_derl.learning.learner import Learner
from sb3_derl.learning.settings import stock_defaults
from sb3_derl.rewards import IntrinsicReward
from sb3_derl.rewards.registry import checked_reward
from sb3_derl.rewards.runner import RewardRunner, weight

_WIDEST_ON_THE_CPU = 256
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


class Algorithm(SavedAlgorithm):
    """Holds the settings, and builds one or two learners and the reward from them.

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
    use_masking: Any = False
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
        self._chooses_device = arguments["device"] == "auto"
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
        if self._chooses_device and self._is_small():
            vars(self)["device"] = th.device("cpu")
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
        self._built_in_attributes = set(vars(self))

    def _is_small(self, widest: int = _WIDEST_ON_THE_CPU) -> bool:
        """Whether the networks are MLPs of at most that width. By default, so small that a GPU would slow them down."""
        sizes = self.policy_kwargs.get("net_arch") or []
        widths = [width for part in (sizes.values() if isinstance(sizes, dict) else [sizes]) for width in part]
        is_custom = has_own_policy(self._policy_choice) or "features_extractor_class" in self.policy_kwargs
        has_pictures = any(map(is_picture, leaves(parts(self.observation_space))))
        return not (is_custom or has_pictures) and all(isinstance(w, int) and w <= widest for w in widths)

    @property
    def policy(self) -> Any:
        """The main learner's policy, which ``predict`` uses."""
        return self._main.policy

    @policy.setter
    def policy(self, policy: Any) -> None:
        raise ValueError("policy cannot be replaced or compiled. To start from a stock model, use from_stock.")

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

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Any]:
        """The main learner's action, as in SB3. With ``action_masks``, as in sb3-contrib, it is a legal one."""
        if action_masks is None:
            return super().predict(observation, state, episode_start, deterministic)
        if isinstance(self.action_space, spaces.Box):
            raise ValueError("action_masks cannot apply to Box actions")
        self.policy.set_training_mode(False)
        tensors, is_batch = self.policy.obs_to_tensor(observation)
        observations = each(as_array, tensors)
        masks = checked_masks(action_masks, self.action_space, len(leaves(observations)[0]))
        actions = self._main.network.predict(with_masks(observations, masks), deterministic)
        actions = actions.reshape(-1, *self.action_space.shape)  # type: ignore[misc]
        return actions if is_batch else actions.squeeze(axis=0), state

    @classmethod
    def from_stock(cls, stock: BaseAlgorithm | File, env: GymEnv | str | None = None, **kwargs: Any) -> Self:
        """A new model whose main learner starts with a stock model's networks, and so with its actions.

        :param stock: the model, or its file.
        :param env: by default, that model's own.
        :param kwargs: further arguments. Of the stock model's settings, only ``gamma`` and ``use_sde`` carry over.
        """
        if not isinstance(stock, BaseAlgorithm):
            with reading(stock, ".zip", f"{cls.main_class.stock.__name__} model") as file:
                stock = cls.main_class.stock.load(file, device="cpu")
        env, policy = stock.get_env() if env is None else env, stock.policy
        if not isinstance(policy, cls.main_class.policy_base):
            raise ValueError(f"{cls.__name__} cannot start from a {type(stock).__name__} model, whose networks differ")
        if "policy_kwargs" in kwargs:
            raise ValueError("policy_kwargs cannot be given: the networks are the stock model's")
        shape = {k: v for k, v in stock.policy_kwargs.items() if k != "use_sde" and not k.startswith("optimizer_")}
        if not has_own_policy(type(policy)):
            shape |= {"net_arch": policy.net_arch, "activation_fn": policy.activation_fn}
        inherited: dict[str, Any] = {
            name: getattr(stock, name) for name in ("gamma", "use_sde") if name in stock_defaults(type(stock))
        }
        name = next((alias for alias, known in cls.policy_aliases.items() if known is type(policy)), type(policy))
        constructor: Any = cls
        model = constructor(name, env, **(inherited | kwargs), policy_kwargs=shape)
        check_for_correct_spaces(model.env, stock.observation_space, stock.action_space)
        own, weights = model.policy.state_dict(), policy.state_dict()
        for key in weights.keys() & {"value_net.weight", "value_net.bias"}:  # DualValuePPO keeps its second head
            weights[key] = th.cat([weights[key].to(model.device), own[key][1:]])
        model.policy.load_state_dict(weights)
        return model

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        parameters = load_path_or_dict
        if not isinstance(parameters, dict):
            parameters = load_from_zip_file(parameters, device=device, load_data=False)[1]
        if "policy" in parameters and len(self._learners) > 1 and (exact_match or parameters is not load_path_or_dict):
            name = type(self).__name__
            raise ValueError(f"These are a stock model's parameters, whose networks may differ. Use {name}.from_stock.")
        super().set_parameters(parameters, exact_match, device)

    @abstractmethod
    def _build_learners(self) -> dict[str, Learner]:
        """Build whatever goes with the main learner. Returns all learners, by their names in saved files."""
