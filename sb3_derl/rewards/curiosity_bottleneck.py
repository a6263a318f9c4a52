"""Curiosity-Bottleneck (Kim et al., 2019)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn
from torch.nn import functional as F

from sb3_derl.common.arrays import as_array, leaves
from sb3_derl.common.checks import choice, integer, number
from sb3_derl.common.extractors import ConvExtractor
from sb3_derl.common.returns import discounted_sum, td_errors
from sb3_derl.common.spaces import parts
from sb3_derl.data.transitions import Transitions, take_steps
from sb3_derl.rewards.learned import LearnedReward, Loss, Rows
from sb3_derl.rewards.statistics import RewardSize

PRIORS = ("normal", "mixture")
_COMPONENTS = 32
_LARGEST_REWARD = 100  # times the usual large one
_PAPER_CHANNELS = (32, 64, 64)
#: What may follow the default extractor's convolutions, by its name in a saved state: the slope below 0.
_SLOPES = {"leaky_relu": 0.2, "relu": 0.0}


def kl_from_prior(mean: th.Tensor, std: th.Tensor) -> th.Tensor:
    """``KL(N(mean, std) || N(0, I))``, summed over the last axis."""
    return (0.5 * (mean.square() + std.square() - 1) - std.log()).sum(dim=-1)


class MixturePrior(nn.Module):
    """A learned mixture of Gaussians of unit variance. It moves to where the codes are, so the KL measures rarity."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.means = nn.Parameter(th.randn(_COMPONENTS, size) * size**-0.5)
        self.logits = nn.Parameter(th.zeros(_COMPONENTS))

    def forward(self, mean: th.Tensor, std: th.Tensor) -> th.Tensor:
        """``-log sum_k w_k exp(-KL(N(mean, std) || N(m_k, I)))``, a close upper bound (Hershey and Olsen, 2007)."""
        nearness = mean @ self.means.T - 0.5 * self.means.square().sum(dim=1) + self.logits.log_softmax(dim=0)
        return kl_from_prior(mean, std) - nearness.logsumexp(dim=1)


def bottleneck(
    outputs: th.Tensor, rng: np.random.Generator | None, kl: Callable[..., th.Tensor] = kl_from_prior
) -> tuple[th.Tensor, th.Tensor]:
    """Read an encoder's outputs as a Gaussian. Returns a sample (without ``rng``, the mean) and its ``kl``."""
    mean, spread = outputs.chunk(2, dim=-1)
    std = F.softplus(spread) + 1e-6
    noise = 0 if rng is None else th.as_tensor(rng.standard_normal(mean.shape, dtype=np.float32), device=mean.device)
    return mean + std * noise, kl(mean, std)


def _start_orthogonal(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.orthogonal_(layer.weight, 2**0.5)
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]


class CuriosityBottleneck(LearnedReward):
    """The information that an encoder keeps about a step's next observation in order to predict the step's return.

    :param beta: the weight of that information in the loss.
    :param prior: what the information is measured against: the paper's ``"normal"``, which is N(0, I), or a learned
        ``"mixture"``, under which it also measures rarity.
    :param use_kl: if false, the no-KL ablation. Nothing is compressed, and the bonus is the squared error
        of the predicted return. A step's return is not known when it is scored, so it is predicted from the step's
        own observation, and estimated as the reward plus ``gamma`` times the prediction for the next.
    :param gamma: the discount in that estimate.
    :param warmup_steps: until the input statistics cover so many steps, the bonus is 0 and the networks do not train.
    :param net_arch: by default none after the convolutions of an image, and 64-64 otherwise.
    :param ortho_init: start the convolutions, the layers and the head as the authors do: orthogonal, with a gain of
        sqrt(2) and no bias. A ``features_extractor_class`` keeps its own initial weights.
    """

    beta: float = 1e-3
    prior: str = "normal"
    use_kl: bool = True
    gamma: float = 0.99
    warmup_steps: int = 256
    embedding_dim: int = 64
    net_arch: Any = None

    def __post_init__(self) -> None:
        if self.net_arch is None:
            self.net_arch = () if all(map(is_image_space, leaves(parts(self.observation_space)))) else (64, 64)
        if self.features_extractor_class is None and self.features_extractor_kwargs is None:
            self.features_extractor_kwargs = {"channels": _PAPER_CHANNELS}
        self.prior = choice("prior", self.prior, PRIORS)
        super().__post_init__()
        self.beta = number("beta", self.beta, 0) if self.use_kl else 0.0
        number("gamma", self.gamma, 0, 1)
        self.warmup_steps = integer("warmup_steps", self.warmup_steps, 0)
        self._set_activation("leaky_relu")
        #: A host that has better returns sets this, and calls :meth:`learn_returns`. Then ``update`` trains nothing.
        self.waits_for_returns = False
        self._latest_losses: dict[str, float] = {}
        self._rewards = RewardSize()

    def _build(self) -> dict[str, nn.Module]:
        encoder, head = self._embedding(2 * self.embedding_dim), nn.Linear(self.embedding_dim, 1)
        if self.ortho_init:
            _start_orthogonal(head)
            if self.features_extractor_class is None:  # a user's own may be pretrained
                _start_orthogonal(encoder)
        networks = {"encoder": encoder, "head": head}
        return networks | ({"prior": MixturePrior(self.embedding_dim)} if self.prior == "mixture" else {})

    def _set_activation(self, name: str) -> None:
        """Put this after each convolution of the default extractor."""
        self._activation = name
        if self.features_extractor_class is None:
            for extractor in self.networks.modules():
                if isinstance(extractor, ConvExtractor):
                    for index, layer in enumerate(list(extractor.cnn)):
                        if isinstance(layer, nn.Conv2d):
                            extractor.cnn[index + 1] = nn.LeakyReLU(_SLOPES[name])

    @property
    def _is_warming_up(self) -> bool:
        """Inputs that are not standardised have no statistics to wait for."""
        return any(stats["count"] < self.warmup_steps for stats in self._observations.state_dict().values())

    def _predict(self, observations: Any, rng: np.random.Generator | None = None) -> tuple[th.Tensor, th.Tensor]:
        """Each observation's predicted return, and its KL."""
        code, kl = bottleneck(
            self.networks["encoder"](self._observations(observations)),
            rng,
            getattr(self.networks, "prior", kl_from_prior),
        )
        return self.networks["head"](code)[:, 0], kl

    def _score(self, rows: Rows) -> np.ndarray:
        following, kl = self._predict(rows.next_observations)
        return as_array(kl if self.use_kl else th.stack([self._predict(rows.observations)[0], following], dim=1))

    def _lasting(self, transitions: Transitions) -> np.ndarray:
        if self._is_warming_up:
            return np.zeros(transitions.rewards.shape, np.float32)
        scores = self._scores(transitions)
        if self.use_kl:
            return scores
        return td_errors(transitions.rewards, scores[..., 0], scores[..., 1], transitions.terminated, self.gamma) ** 2

    def _losses(self, rows: Rows) -> dict[str, Loss]:
        predicted, kl = self._predict(rows.next_observations if self.use_kl else rows.observations, self.rng)
        error = F.mse_loss(predicted, th.as_tensor(rows.returns, dtype=th.float32, device=self.device))
        return {"prediction_loss": (error, 1.0), "kl": (kl.mean(), self.beta)}

    def _update(self, transitions: Transitions, returns: np.ndarray | None) -> dict[str, float]:
        if returns is None:
            raise ValueError("curiosity_bottleneck learns from the task's returns, and this host gave it none")
        if not self.waits_for_returns:
            self._learn(transitions, self._without_odd_rewards(transitions, returns))
        return self._latest_losses

    def learn_returns(self, transitions: Transitions, returns: np.ndarray) -> None:
        """Train on a rollout, ``update_every`` steps at a time, toward its ``returns``: ``[steps, n_envs]``."""
        returns = self._without_odd_rewards(transitions, returns)
        for start in range(0, len(returns), self.update_every):
            piece = slice(start, start + self.update_every)
            self._learn(self._select(take_steps(transitions, piece)), returns[piece])

    def _without_odd_rewards(self, steps: Transitions, returns: np.ndarray) -> np.ndarray:
        """An odd reward's gradient would stay in Adam's second moment, and slow the next thousands of updates."""
        self._rewards.add(steps.rewards)
        if 0 < (limit := _LARGEST_REWARD * self._rewards.usual) < np.abs(steps.rewards).max():
            return discounted_sum(steps.rewards.clip(-limit, limit), np.where(steps.dones, 0, self.gamma))
        return returns

    def _learn(self, transitions: Transitions, returns: np.ndarray) -> None:
        if self._is_warming_up:
            self._observations.observe(transitions.next_observations)
        else:
            self._latest_losses = super()._update(transitions, returns)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "activation": self._activation}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._set_activation(state["activation"])
