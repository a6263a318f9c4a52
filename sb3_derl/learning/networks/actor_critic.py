"""A feed-forward actor-critic."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn
from torch.distributions import Normal

from sb3_derl.common.arrays import Observations, as_array, as_tensors
from sb3_derl.common.extractors import PatchExtractor
from sb3_derl.common.fast.mlp import Chain, is_plain_mlp
from sb3_derl.common.fast.patches import PatchFeatures
from sb3_derl.common.masks import ILLEGAL, split_masks
from sb3_derl.common.overrides import is_from_a_library, overridden_methods
from sb3_derl.common.randomness import Randomness
from sb3_derl.data.rollout import Sequences
from sb3_derl.learning.distributions import ActionDistribution, draw, from_sb3, gaussian_log_prob, masked
from sb3_derl.learning.networks.base import Action, Inputs, Network, choose, last_layer, of_actions


class Evaluation(NamedTuple):
    """What an actor-critic says about some steps. The values are ``[steps, heads]``, in the reward's units."""

    values: th.Tensor
    log_probs: th.Tensor
    entropy: th.Tensor


class ActorCriticNetwork(Network):
    #: Where the policy has our extractor for one picture, it acts by a shortcut too.
    _picture_actor: Chain | None = None

    def __init__(self, policy: BasePolicy, role: str, scale_inputs: bool = False) -> None:
        super().__init__(policy, role, scale_inputs)
        if self.input_scaling and self.policy.ortho_init and is_from_a_library(type(policy).__init__):
            hidden = set(self.policy.mlp_extractor.modules())
            self.input_scaling.spread_features([own for own in self.input_scaling.layers if own.layer in hidden])

    def inspect(self) -> None:
        policy = self.policy
        has_one_picture = type(
            policy.pi_features_extractor
        ) is PatchExtractor and policy.pi_features_extractor.keys == [""]
        is_plain = has_one_picture and self._has_a_plain_distribution() and is_plain_mlp(policy, self._layers)
        self._picture_actor = Chain(self._mlps()["actor"]) if is_plain and not self.is_recurrent else None
        super().inspect()

    def prepare(self) -> None:
        super().prepare()
        if self._picture_actor:
            self._picture_actor.prepare()
            is_scaled = self.policy.normalize_images and is_image_space(self.policy.observation_space)
            self._patch_features = PatchFeatures(
                self.policy.pi_features_extractor.branches[0], 1 / 255 if is_scaled else 1
            )

    def act(
        self,
        observations: Observations,
        random: Randomness,
        noise: np.ndarray | None = None,
        state: np.ndarray | None = None,
    ) -> Action:
        plain, masks = split_masks(observations)
        if self.takes_the_shortcut:
            return Action(*self._draw(self._chains["actor"].numpy(self._rows(plain)), masks, random, noise))
        if self._picture_actor:
            return Action(
                *self._draw(self._picture_actor.numpy(self._patch_features(self._clipped(plain))), masks, random, noise)
            )
        with th.no_grad(), random:
            inputs = self.inputs(Sequences(observations))
            if self._draws_for_itself(masks, noise):
                return Action(*self._draw_from(self.distribution(inputs), random, noise))
            actions, _, log_probs = self.policy(inputs.observations)
        return Action(as_array(actions.flatten(1) if actions.ndim > 2 else actions), as_array(log_probs))

    @property
    def takes_noise(self) -> bool:
        return self._is_gaussian

    def _draws_for_itself(self, masks: np.ndarray | None, noise: np.ndarray | None) -> bool:
        """The policy's ``forward`` takes neither masks nor noise."""
        return masks is not None or (noise is not None and self._is_gaussian)

    def _draw(
        self, outputs: np.ndarray, masks: np.ndarray | None, random: Randomness, noise: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """From the shortcut's means or logits."""
        if not self._is_gaussian:
            return draw(outputs if masks is None else np.where(masks, outputs, np.float32(ILLEGAL)), random.rng)
        log_std = self.policy.log_std.detach().numpy()
        if noise is None:
            noise = random.rng.standard_normal(outputs.shape, dtype=np.float32)
        return outputs + noise * np.exp(log_std), gaussian_log_prob(noise, log_std)

    def _draw_from(
        self, distribution: ActionDistribution, random: Randomness, noise: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(distribution, Normal):
            std = as_array(distribution.scale)
            return as_array(distribution.loc) + std * noise, gaussian_log_prob(noise, np.log(std))
        actions, log_probs = zip(*(draw(as_array(part), random.rng) for part in distribution), strict=True)
        is_single = isinstance(self.policy.action_space, spaces.Discrete)
        return actions[0] if is_single else np.stack(actions, axis=1), np.sum(log_probs, axis=0)

    def evaluate(self, inputs: Inputs, actions: th.Tensor) -> Evaluation:
        if self.takes_the_shortcut or inputs.masks is not None:
            distribution = self.distribution(inputs)
            return Evaluation(self.values(inputs), _log_probs(distribution, actions), _entropy(distribution))
        values, log_probs, entropy = self.policy.evaluate_actions(inputs.observations, actions)
        return Evaluation(values, log_probs, -log_probs if entropy is None else entropy)

    def values(self, inputs: Inputs) -> th.Tensor:
        if self.takes_the_shortcut:
            return self._chains["critic"](self._critic_features(inputs))
        return self.policy.predict_values(inputs.observations)

    @th.no_grad()
    def state_values(self, sequences: Sequences) -> np.ndarray:
        """``[steps, heads]``."""
        return as_array(self.values(self.inputs(sequences)))

    def distribution(self, inputs: Inputs) -> ActionDistribution:
        if not self.takes_the_shortcut:
            return masked(from_sb3(self.policy.get_distribution(inputs.observations)), inputs.masks)
        outputs = self._chains["actor"](self._actor_features(inputs))
        if self._is_gaussian:
            return Normal(outputs, self.policy.log_std.exp(), validate_args=False)
        return masked([outputs.log_softmax(dim=1)], inputs.masks)

    def log_probs(self, inputs: Inputs, actions: th.Tensor) -> th.Tensor:
        if self.takes_the_shortcut or inputs.masks is not None:
            return _log_probs(self.distribution(inputs), actions)
        return self.evaluate(inputs, actions).log_probs

    @th.no_grad()
    def predict(
        self, observations: Observations, deterministic: bool, state: Any, episode_start: np.ndarray | None
    ) -> tuple[np.ndarray, Any]:
        plain, masks = split_masks(self.tensor(observations))
        return choose(masked(from_sb3(self.policy.get_distribution(plain)), masks), deterministic), state  # type: ignore[arg-type]

    def _actor_features(self, inputs: Inputs) -> th.Tensor:
        """What the shortcut's MLPs take."""
        return inputs.observations

    _critic_features = _actor_features

    @property
    def _is_gaussian(self) -> bool:
        return type(self.policy.action_dist) is DiagGaussianDistribution

    def _run_everything(self, observations: Observations) -> None:
        self.policy(as_tensors(observations, self.device))

    def _value_heads(self) -> list[nn.Module]:
        return [last_layer(self.policy.value_net)]

    def _mlps(self) -> dict[str, list[nn.Module]]:
        bodies = self.policy.mlp_extractor
        return {
            "actor": [*bodies.policy_net, self.policy.action_net],
            "critic": [*bodies.value_net, self.policy.value_net],
        }

    def _has_a_plain_distribution(self) -> bool:
        distribution = self.policy.action_dist
        is_plain = type(distribution) in (CategoricalDistribution, DiagGaussianDistribution)
        return is_plain and not overridden_methods(distribution)

    def _has_a_shortcut(self) -> bool:
        return self._has_a_plain_distribution() and super()._has_a_shortcut()


def _log_probs(distribution: ActionDistribution, actions: th.Tensor) -> th.Tensor:
    if isinstance(distribution, Normal):
        return distribution.log_prob(actions).sum(dim=1)
    columns = [actions] if actions.ndim == 1 else actions.long().unbind(dim=1)
    return reduce(th.add, map(of_actions, distribution, columns))


def _entropy(distribution: ActionDistribution) -> th.Tensor:
    if isinstance(distribution, Normal):
        return distribution.entropy().sum(dim=1)
    return -reduce(th.add, [(part.exp() * part).sum(dim=1) for part in distribution])
