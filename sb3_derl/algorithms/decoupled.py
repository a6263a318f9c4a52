"""What the four decoupled algorithms share of their interface. ``decoupling.py`` has their method."""

import warnings
from collections.abc import Iterable
from typing import Any, Self

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_derl.algorithms.base import Algorithm
from sb3_derl.algorithms.decoupling import Decoupling
from sb3_derl.algorithms.explorers import EXPLORERS, Inheritance, explorer_settings
from sb3_derl.algorithms.method import Parts
from sb3_derl.data import demonstrations
from sb3_derl.data.replay import Replay
from sb3_derl.data.storage_view import StorageView
from sb3_derl.exploration.config import DecouplingConfig
from sb3_derl.learning.learner import Learner
from sb3_derl.learning.off_policy import OffPolicyLearner
from sb3_derl.saving.files import File
from sb3_derl.sb3_compat.export import export


class DecoupledAlgorithm(Algorithm):
    """The stock algorithm's arguments configure the exploiter, which never sees the bonus."""

    _config_class = DecouplingConfig
    _main_role = "exploiter"
    _config: DecouplingConfig
    _method: Decoupling

    @property
    def exploiter(self) -> Any:
        """The stock SB3 algorithm whose policy learns from the task reward alone."""
        return self._held(self._main)

    @property
    def explorer(self) -> Any:
        """The stock SB3 algorithm whose policy learns from the bonus."""
        return self._held(self._method.explorer)

    def _held(self, learner: Learner) -> Any:
        if self.env is not None and not self._main.is_on_policy:  # a model that only acts needs no buffer
            learner.show_buffer()
        self._settings.adopt()
        learner.show_state()
        return learner.algorithm

    def _build_learners(self, build: Any) -> dict[str, Learner]:
        config, exploiter = self._config, self._main
        if config.use_masking and isinstance(self.action_space, spaces.Box):
            raise ValueError("use_masking cannot apply to Box actions")
        if config.explorer_class == "auto":
            config.complete(explorer_class="sac" if exploiter.stock.__name__ == "SAC" else "ppo")
        config.complete(explorer_kwargs=explorer_settings(config, exploiter, self._policy_choice, not self._saved))

        inheritance = Inheritance(config, exploiter.config)
        cls = EXPLORERS[config.explorer_class][0]
        explorer = build(cls, "explorer", inheritance.explorer, config.explorer_kwargs["policy"])
        if explorer.acts_squashed != exploiter.acts_squashed:
            raise ValueError("squash_output must be the same for the explorer and the exploiter")
        if any(own.requires_grad for own in set(explorer.policy.parameters()) & set(exploiter.policy.parameters())):
            raise ValueError("Both agents would train one module. Freeze it, or pass it in features_extractor_kwargs.")
        self._settings.before_showing = inheritance.update
        return {"explorer": explorer, "exploiter": exploiter}

    def _build_method(self, parts: Parts) -> Decoupling:
        storage = StorageView(self._vec_normalize_env, self.observation_space)
        replay = None
        for learner in (parts.main, parts.learners["explorer"]):
            if isinstance(learner, OffPolicyLearner):  # two of them share the exploiter's replay
                replay = learner.replay = replay or Replay(learner.config, self, storage)
        return Decoupling(self._config, parts, storage, replay)

    def _take_policy(self, source: BaseAlgorithm) -> None:
        super()._take_policy(source)
        self._method.head_start.keep_the_policy()

    def add_demonstrations(self, episodes: Iterable[Any]) -> Self:
        """Learn from recorded episodes too. If they beat the policy, it is fitted to them. They are saved with it.

        :param episodes: a Minari dataset, or objects or mappings with its fields: ``observations`` (one more than there
            are steps), ``actions``, ``rewards``, ``terminations`` and ``truncations``. All are as the environment has
            them, before any ``VecNormalize``.
        """
        checked = demonstrations.read(episodes, self.env, self.observation_space, self.action_space)
        self._loop.hand_over()
        self._settings.adopt()
        self._main.inspect()
        self._method.keep(self._method.head_start.add(checked, self.env))
        self._watch.facts |= self._method.facts()
        return self

    def save_exploiter(self, path: File, maskable: bool = False) -> None:
        """Write a file that the stock algorithm's ``load`` opens, also where this package is not installed.

        For a recurrent policy, that is sb3-contrib's RecurrentPPO.

        :param maskable: write a file of sb3-contrib's MaskablePPO, whose ``predict`` takes ``action_masks``.
        """
        if self._config.use_masking and not maskable:
            warnings.warn(
                "This model obeys action masks, and the stock file takes none. For DePPO or DeA2C without memory, "
                "pass maskable=True. Otherwise deploy it with save and load.",
                stacklevel=2,
            )
        self._settings.adopt()
        export(self._main, path, maskable=maskable)
