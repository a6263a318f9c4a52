"""What rewards with networks share: encoding, building and training."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from torch import nn

from sb3_derl.common.checks import check_arguments, integer, mapping, number, positive
from sb3_derl.common.encoding import ActionEncoder, ObservationEncoder
from sb3_derl.common.extractors import AnyExtractor
from sb3_derl.common.optim import GradientStep
from sb3_derl.common.transitions import Observations, Transitions, flatten, take
from sb3_derl.rewards.scaled import BuiltInReward


class Rows(NamedTuple):
    """Transitions along one axis."""

    observations: Observations
    actions: np.ndarray
    next_observations: Observations
    returns: np.ndarray

    def __call__(self, index: Any) -> "Rows":
        return Rows(*(take(field, index) for field in self))


class LearnedReward(BuiltInReward):
    """A reward computed by networks that train on the transitions.

    :param learning_rate: Adam's.
    :param batch_size: the most transitions in one gradient step.
    :param n_epochs: passes over the transitions in each update.
    :param max_grad_norm: where gradients are clipped.
    :param embedding_dim: the size of an observation's embedding.
    :param net_arch: the hidden layers between the features extractor and the embedding.
    :param features_extractor_class: an SB3 features extractor. By default, convolutions for images.
    :param features_extractor_kwargs: its settings. The default one takes ``channels``.
    :param normalize_observations: standardise Box observations by running statistics, and clip them to +-5.
    :param newest_frame: of stacked frames, look only at the newest.
    """

    def __init__(
        self,
        *args: Any,
        learning_rate: float = 1e-3,
        batch_size: int = 256,
        n_epochs: int = 1,
        max_grad_norm: float = 40.0,
        embedding_dim: int = 16,
        net_arch: Sequence[int] = (64, 64),
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_observations: bool = True,
        newest_frame: bool = False,
        normalize_bonus: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, normalize_bonus=normalize_bonus, **kwargs)
        self.batch_size = integer("batch_size", batch_size)
        self.n_epochs = integer("n_epochs", n_epochs)
        self.max_grad_norm = positive("max_grad_norm", max_grad_norm)
        self.embedding_dim = integer("embedding_dim", embedding_dim)
        self.net_arch = [integer("net_arch", width) for width in net_arch]
        self._extractor_class = features_extractor_class or AnyExtractor
        self._extractor_kwargs = mapping("features_extractor_kwargs", features_extractor_kwargs)
        check_arguments("features_extractor_kwargs key", self._extractor_kwargs, self._extractor_class)
        self._observations = ObservationEncoder(
            self.observation_space, self.device, normalize_observations, newest_frame
        )
        self._actions = ActionEncoder(self.action_space, self.device)

        with th.random.fork_rng(devices=[]):
            th.default_generator.manual_seed(int(self.rng.integers(2**63)))
            self.networks = nn.ModuleDict(self._build()).to(self.device).eval()
        trainable = [parameter for parameter in self.networks.parameters() if parameter.requires_grad]
        self.optimizer = th.optim.Adam(trainable, lr=number("learning_rate", learning_rate, 0))
        self._descend = GradientStep()

    @abstractmethod
    def _build(self) -> dict[str, nn.Module]:
        """The networks, by name."""

    @abstractmethod
    def _score(self, rows: Rows) -> th.Tensor:
        """What the networks say about each transition."""

    @abstractmethod
    def _losses(self, rows: Rows) -> tuple[th.Tensor, dict[str, th.Tensor]]:
        """The loss to minimise, and its parts to log."""

    def _embedding(self, size: int) -> nn.Module:
        extractor = self._extractor_class(self._observations.space, **self._extractor_kwargs)
        return nn.Sequential(extractor, *create_mlp(extractor.features_dim, size, self.net_arch))

    @staticmethod
    def _rows(transitions: Transitions, returns: np.ndarray) -> Rows:
        fields = (transitions.observations, transitions.actions, transitions.next_observations, returns)
        return Rows(*map(flatten, fields))

    def _scores(self, transitions: Transitions) -> np.ndarray:
        """:meth:`_score` for every transition, with leading axes ``[steps, n_envs]``."""
        rows, size = self._rows(transitions, transitions.rewards), transitions.rewards.size
        with th.no_grad():
            if size <= self.batch_size:
                scores = self._score(rows)
            else:
                starts = range(0, size, self.batch_size)
                scores = th.cat([self._score(rows(slice(start, start + self.batch_size))) for start in starts])
        return scores.cpu().numpy().reshape(*transitions.rewards.shape, *scores.shape[1:])

    def raw_bonus(self, transitions: Transitions) -> np.ndarray:
        return self._scores(transitions)

    def update(self, transitions: Transitions, returns: np.ndarray | None = None) -> dict[str, float]:
        self._observations.observe(transitions.next_observations)
        rows = self._rows(transitions, transitions.rewards if returns is None else np.asarray(returns))
        size = transitions.rewards.size
        n_batches = -(-size // self.batch_size)
        means: dict[str, float] = defaultdict(float)
        for _ in range(self.n_epochs):
            batches = [rows] if n_batches == 1 else map(rows, np.array_split(self.rng.permutation(size), n_batches))
            for batch in batches:
                with th.enable_grad():
                    loss, parts = self._losses(batch)
                self._descend(self.optimizer, loss, self.max_grad_norm)
                for name, part in parts.items():
                    means[name] += part.item() / (n_batches * self.n_epochs)
        return dict(means)

    def _parts(self) -> dict[str, Any]:
        own = {"networks": self.networks, "optimizer": self.optimizer, "observations": self._observations}
        return {**super()._parts(), **own}
