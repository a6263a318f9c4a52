"""Decoupled RL (Schäfer et al., 2021): an explorer chases the bonus, and an exploiter learns the task from its data."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_derl.algorithms.base import Algorithm
from sb3_derl.algorithms.collector import Collected, Collector
from sb3_derl.algorithms.explorers import EXPLORERS, automatic_explorer, explorer_settings, policy_class
from sb3_derl.common.arrays import Observations, as_array, flatten
from sb3_derl.common.returns import ratios
from sb3_derl.data.episodes import EpisodeLog, steps_kept
from sb3_derl.data.own_steps import OwnSteps
from sb3_derl.data.replay import Replay, Shaping
from sb3_derl.data.rollout import Rollout
from sb3_derl.data.storage_view import StorageView
from sb3_derl.exploration.behaviour import Behaviour, Decision
from sb3_derl.exploration.config import DecouplingConfig
from sb3_derl.exploration.extended_actions import ExtendedActions
from sb3_derl.exploration.frontier import HISTORY, Frontier
from sb3_derl.exploration.old_scheduler import Experience, RewardWeights, Scheduler
from sb3_derl.exploration.scheduler import NoveltyScheduler
from sb3_derl.learning.config import PLAIN_DQN, LearnerConfig, OffPolicyConfig
from sb3_derl.learning.distributions import kl
from sb3_derl.learning.divergence import Divergence
from sb3_derl.learning.learner import Learner
from sb3_derl.learning.off_policy import OffPolicyLearner
from sb3_derl.learning.on_policy import OnPolicyLearner
from sb3_derl.learning.self_imitation import SelfImitation
from sb3_derl.legacy.rules import LegacyScheduler
from sb3_derl.legacy.scales import migrate_scales
from sb3_derl.saving.files import File
from sb3_derl.saving.model_file import Contents
from sb3_derl.sb3_compat.export import export
from sb3_derl.sb3_compat.mirrors import Mirror

#: The most that an explorer discounts by, if it has the bonus alone. A bonus changes too quickly for far sight.
CURIOSITY_GAMMA = 0.95
#: Settings of a DQN that only the exploiter uses.
_NOT_FOR_EXPLORERS = {"prioritized_replay": False, **PLAIN_DQN}
_FOR_EXPLORING = (
    "intrinsic_reward",
    "intrinsic_coef",
    "extrinsic_coef",
    "exploiter_share",
    "frontier_share",
    "repeat_prob",
)


class DecoupledAlgorithm(Algorithm):
    """The stock algorithm's arguments configure the exploiter, which never sees the bonus."""

    _config_class = DecouplingConfig
    _main_role = "exploiter"
    _config: DecouplingConfig

    @property
    def exploiter(self) -> Any:
        """The stock SB3 algorithm whose policy learns from the task reward alone."""
        return self._held(self._main)

    @property
    def explorer(self) -> Any:
        """The stock SB3 algorithm whose policy learns from the bonus."""
        return self._held(self._explorer)

    def _held(self, learner: Learner) -> Any:
        self._adopt_settings()
        learner.show_state()
        return learner.algorithm

    # Building

    def _add_defaults(self) -> None:
        super()._add_defaults()
        if self._config.explorer_class == "auto":
            self._config.complete(explorer_class=automatic_explorer(self.main_class, self._config.explorer_kwargs))

    def _scale_inputs(self) -> bool | str:
        is_normalized = self._vec_normalize_env is not None and self._vec_normalize_env.norm_obs
        return False if self._config.scale_inputs is True and is_normalized else self._config.scale_inputs

    def _build_learner(self, cls: type[Learner], role: str, config: LearnerConfig, policy: Any) -> Learner:
        return super()._build_learner(cls, role, config, policy_class(policy))

    def _build_learners(self) -> dict[str, Learner]:
        config, exploiter = self._config, self._main
        settings = explorer_settings(config, exploiter, self._policy_choice, not self._saved)
        config.complete(explorer_kwargs=settings)
        cls = EXPLORERS[config.explorer_class][0]
        arguments = {**_NOT_FOR_EXPLORERS, "action_noise": None, **self._inherited(), **settings}
        self._explorer = self._build_learner(
            cls, "explorer", cls.config_class.from_arguments(arguments), settings["policy"]
        )
        if config.use_masking and isinstance(self.action_space, spaces.Box):
            raise ValueError("use_masking cannot apply to Box actions")
        if self._explorer.acts_squashed != exploiter.acts_squashed:
            raise ValueError("squash_output must be the same for the explorer and the exploiter")
        return {"explorer": self._explorer, "exploiter": exploiter}

    def _connect(self) -> None:
        config, explorer, exploiter = self._config, self._explorer, self._main
        self._storage = StorageView(self._vec_normalize_env, self.observation_space)
        self._replay = self._share_replay()
        if self._has_legacy_rules:
            legacy = LegacyScheduler(
                config, self._storage, self._reward_space, self.action_space, self.n_envs, self._random
            )
            self._scheduler: Scheduler = legacy
            self._frontier = legacy.frontier
            self._imitation: Any = legacy.imitation(self._imitation_coef)
        else:
            self._scheduler = NoveltyScheduler(config, self._coverage)
            history = HISTORY if exploiter.network.is_recurrent else 1
            self._frontier = Frontier(
                config, self._coverage.encoder, self.action_space, self.n_envs, self._random, history=history
            )
            self._imitation = SelfImitation(self._imitation_coef, self._storage, self._imitation_steps)
        extended = ExtendedActions(config, self.action_space, exploiter.acts_squashed, self.n_envs, self._random)
        strategies = [extended, self._frontier]
        self._behaviour = Behaviour(config, self._scheduler, strategies, self.action_space, self.n_envs, self._random)
        explorer.terms.append(Divergence(self._explorer_divergence_coef, self._divergence, exploiter.network))
        exploiter.terms.append(Divergence(self._exploiter_divergence_coef, self._divergence, explorer.network))
        exploiter.terms.append(self._imitation)
        self._explorer_updates_owed = 0.0
        self._latest: Rollout | None = None

    def _share_replay(self) -> Replay | None:
        learners = [own for own in (self._main, self._explorer) if isinstance(own, OffPolicyLearner)]
        if not learners:
            return None
        config = learners[0].config
        replay = Replay(
            size=config.buffer_size,
            buffer_class=config.replay_buffer_class,
            buffer_kwargs=config.replay_buffer_kwargs,
            is_prioritized=vars(config).get("prioritized_replay", False),
            model=self,
            view=self._storage,
        )
        for learner in learners:
            learner.replay = replay
            learner.shaping = self._shaping if learner is self._explorer else None
        return replay

    # Settings

    def _inherited(self) -> dict[str, Any]:
        """The exploiter's settings that the explorer has too, unless ``explorer_kwargs`` gives its own."""
        own = EXPLORERS[self._config.explorer_class][0].config_class.names()
        names = set(own) & set(self._main_config.names()) - {*self._config.explorer_kwargs, *_NOT_FOR_EXPLORERS}
        inherited = {name: vars(self._main_config)[name] for name in names}
        if "gamma" in inherited and self._config.is_pure_curiosity and not self._has_legacy_rules:
            inherited["gamma"] = min(inherited["gamma"], CURIOSITY_GAMMA)
        return inherited

    def _make_mirrors(self) -> list[Mirror]:
        if "_learners" not in vars(self):
            return super()._make_mirrors()
        config, settings = self._explorer.config, self._config.explorer_kwargs
        # An inherited setting that was assigned to the explorer is its own from now on.
        for name, value in vars(self).get("_last_inherited", {}).items():
            if vars(config)[name] != value:
                settings[name] = vars(config)[name]
        self._last_inherited = self._inherited()
        for name, value in self._last_inherited.items():
            setattr(config, name, value)
        return [*super()._make_mirrors(), Mirror(config, settings, settings.keys() - {"policy"})]

    def _facts(self) -> dict[str, Any]:
        config = self._config
        changed = {name: "auto" for name in _FOR_EXPLORING if vars(config)[name] != "auto"}
        if self._runner and self._runner.name == "adaptive_count":
            changed.pop("intrinsic_reward", None)
        return {**super()._facts(), "decoupled": True, "automatic": config.intrinsic_coef == "auto", "changed": changed}

    def _divergence(self) -> str:
        return self._config.divergence

    def _explorer_divergence_coef(self) -> float:
        return self._config.explorer_divergence_coef

    def _exploiter_divergence_coef(self) -> float:
        coef = self._config.exploiter_divergence_coef
        if not isinstance(coef, str):
            return coef
        return self._scheduler.exploiter_divergence_coef() if self._are_comparable else 0.0

    def _imitation_coef(self) -> float:
        return self._config.imitation_coef

    def _imitation_steps(self) -> int | None:
        return self._config.imitation_steps

    @property
    def _are_comparable(self) -> bool:
        return self._explorer.policy.squash_output == self._main.policy.squash_output

    @property
    def _uses_masks(self) -> bool:
        return self._config.use_masking

    def _reward_weights(self) -> RewardWeights:
        return self._scheduler.reward_weights(self._current_progress_remaining)

    def _bonus_weight(self) -> float:
        return self._reward_weights().intrinsic

    def _shaping(self) -> Shaping:
        return Shaping(self._runner.recompute if self._runner else None, *self._reward_weights())

    # Acting

    def _restart(self, raw_observations: Observations) -> None:
        self._storage.follow(self._vec_normalize_env, self.observation_space, self._last_obs)
        self._episodes = EpisodeLog(self.n_envs, steps_kept(self.observation_space, self.n_envs))
        self._own_steps = OwnSteps(self.n_envs)
        if self._replay is not None:
            self._replay.cut()
        if self._runner and isinstance(self._explorer, OffPolicyLearner):
            self._runner.start_keeping()
        self._scheduler.restart()
        self._behaviour.restart(raw_observations)
        super()._restart(raw_observations)

    def _begin_episodes(self, envs: list[int], raw_observations: Observations) -> None:
        self._behaviour.begin_episodes(envs, raw_observations)
        if isinstance(self.action_noise, VectorizedActionNoise):
            self.action_noise.reset(envs)
        elif self.action_noise is not None:
            self.action_noise.reset()

    def _decide(self, collector: Collector) -> Decision:
        explorer, exploiter = collector.actors["explorer"], collector.actors["exploiter"]
        decision = self._behaviour.act(collector.observations, collector.episode_starts, explorer, exploiter)
        if self.action_noise is None:
            return decision
        return decision._replace(actions=decision.actions + self._action_noise())

    def _action_noise(self) -> np.ndarray:
        """In the environment's units. As in SB3, one environment uses the user's own object."""
        noise: Any = self.action_noise
        is_vectorized = isinstance(noise, VectorizedActionNoise)
        if (noise.n_envs if is_vectorized else 1) != self.n_envs:
            noise = self.action_noise = VectorizedActionNoise(noise.base_noise if is_vectorized else noise, self.n_envs)
        space: Any = self.action_space
        drawn = self._random.draw_noise(noise) * (space.high / 2 - space.low / 2)
        return drawn.reshape(self.n_envs, -1).astype(np.float32)

    # Learning

    def _distribute(self, steps: Collected, bonus: np.ndarray) -> None:
        rollout, raw = steps.rollout, steps.raw
        stored = self._storage.steps(rollout.steps, raw)
        episodes = self._episodes.add(stored, raw, steps.infos, steps.roles, bonus)
        self._scheduler.observe(Experience(raw, rollout.steps.rewards, bonus, episodes, self._explorer.config.gamma))
        if self._config.imitation_coef:
            for episode in episodes:
                self._imitation.add(episode)
        self._behaviour.see(episodes)

        # The explorer gets the bonus, and the exploiter the task's reward alone.
        weights = self._reward_weights()
        shaped = weights.extrinsic * rollout.steps.rewards + weights.intrinsic * (bonus - weights.centre)
        correction = "vtrace" if self._behaviour.is_mixed else None
        exploits = np.array([[role.exploits for role in roles] for roles in steps.roles])
        self._give_to_explorer(replace(rollout.with_rewards(shaped), correction=correction), ~exploits)
        self._latest = replace(rollout, correction=self._config.correction)
        self._main.observe(self._latest)

        if self._replay is not None:
            extras: dict[str, np.ndarray] = {}
            if self._runner and self._runner.keeps:
                extras = {"kept": self._runner.kept} if self._storage.is_for_rewards else {"bonus": bonus}
            if isinstance(self._main, OffPolicyLearner) and self._main.cuts_returns:
                # Only the greedy action can have more than half of the probability.
                extras["is_greedy"] = exploits & ~rollout.is_scripted & (rollout.log_probs > np.log(0.5))
            self._replay.add(replace(stored, actions=raw.actions), steps.infos, **extras)
        self._watch.add(raw, steps.infos, episodes, bonus, weights.intrinsic, exploits)

    def _give_to_explorer(self, rollout: Rollout, is_own: np.ndarray) -> None:
        if not self._explorer_has_own_steps:
            self._explorer.observe(rollout)
            return
        for complete in self._own_steps.add(rollout, is_own, self._explorer.config.n_steps):
            self._explorer.observe(complete)

    @property
    def _explorer_has_own_steps(self) -> bool:
        """An on-policy explorer learns badly from a batch in which most steps are the exploiter's."""
        is_automatic = self._config.exploiter_share == "auto" and not self._has_legacy_rules
        return is_automatic and isinstance(self._explorer, OnPolicyLearner)

    def _train_others(self, is_round_over: bool) -> None:
        explorer, config = self._explorer, self._main_config
        # A robot that trains between episodes cannot wait for an update in the middle of one.
        by_episodes = isinstance(config, OffPolicyConfig) and config.train_freq.unit == TrainFrequencyUnit.EPISODE
        if explorer.steps_wanted() or (by_episodes and not is_round_over):
            return
        self._explorer_updates_owed += 1 if self._explorer_has_own_steps else self._scheduler.explorer_update_share()
        if self._explorer_updates_owed <= 0:
            explorer.skip()
            return
        self._explorer_updates_owed -= 1
        if (arguments := explorer.take_due()) is not None:
            explorer.update_learning_rate()
            explorer.train(**arguments)
            explorer.begin_rollout()  # no callback reads its steps, and they may be pictures

    @th.no_grad()
    def _record_details(self, is_last: bool = False) -> None:
        super()._record_details(is_last)
        weights = self._reward_weights()
        self._watch.facts["chosen"] = {
            "intrinsic_reward": self._runner and self._runner.name,
            "intrinsic_coef": weights.intrinsic,
            "extrinsic_coef": weights.extrinsic,
            "scale_inputs": "by running statistics" if self._main.network.normalization else "none",
            **self._scheduler.chosen(),
        }
        logs = {"pull": self._exploiter_divergence_coef(), **self._scheduler.logs()}
        if (best_return := self._imitation.best_return) is not None:
            logs["best_return"] = best_return
        if self._latest:
            latest = self._latest.last_part()
            exploiter, explorer = self._main.network, self._explorer.network
            inputs = exploiter.inputs(latest.sequences())
            log_probs = exploiter.log_probs(inputs, exploiter.action_tensor(flatten(latest.steps.actions)))
            rho = ratios(as_array(log_probs) - latest.log_probs.ravel())
            logs |= {"importance_weight_mean": float(rho.mean()), "importance_weight_max": float(rho.max())}
            if self._are_comparable:
                theirs = explorer.distribution(explorer.inputs(latest.sequences()))
                logs["kl"] = kl(exploiter.distribution(inputs), theirs).mean().item()
        for name, value in logs.items():
            self.logger.record(f"decoupling/{name}", value)

    # Saving

    def _memories(self) -> dict[str, Any]:
        return {
            **super()._memories(),
            **self._scheduler.memories(),
            "frontier": self._frontier,
            "best_episodes": self._imitation,
        }

    def _restore(self, contents: Contents, path: File, force_reset: bool) -> None:
        super()._restore(contents, path, force_reset)
        for role, learner in self._learners.items():
            migrate_scales(learner.network, contents.state["learners"][role], learner.config.normalize_values)

    def save_exploiter(self, path: File, maskable: bool = False) -> None:
        """Write a file that the stock algorithm's ``load`` opens, also where this package is not installed.

        For a recurrent policy, that is sb3-contrib's RecurrentPPO.

        :param maskable: write a file of sb3-contrib's MaskablePPO, whose ``predict`` takes ``action_masks``.
        """
        if self._uses_masks and not maskable:
            warnings.warn(
                "This model obeys action masks, and the stock file takes none. For DePPO or DeA2C without memory, "
                "pass maskable=True. Otherwise deploy it with save and load.",
                stacklevel=2,
            )
        self._adopt_settings()
        export(self._main, path, maskable=maskable)
