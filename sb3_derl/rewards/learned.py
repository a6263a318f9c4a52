"""What rewards with networks share: encoding, building and training."""

import copy
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_derl.common.arrays import Observations, flatten, join, take
from sb3_derl.common.checks import check_arguments, integer, mapping, number, positive
from sb3_derl.common.encoding import ActionEncoder, ObservationEncoder
from sb3_derl.common.extractors import AnyExtractor, Mlp
from sb3_derl.common.fast.adam import GradientStep
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.scaled import BuiltInReward
from sb3_derl.saving.migrations.rewards import EARLIER_NETWORKS

#: The width of the hidden layer in a forward or an inverse model.
HEAD = 64
#: A part of the loss, and its weight.
Loss = tuple[th.Tensor, float]


@dataclass
class Rows:
    """Transitions along one axis."""

    observations: Observations
    actions: np.ndarray
    next_observations: Observations
    returns: np.ndarray
    #: A reward may leave its forward pass here. It is kept only for as long as the networks are unchanged.
    outputs: Any = None

    def part(self, index: Any) -> "Rows":
        fields = (self.observations, self.actions, self.next_observations, self.returns)
        return Rows(*(take(field, index) for field in fields))


class NetworkReward(BuiltInReward):
    """A reward computed by networks.

    :param batch_size: the most transitions in one pass.
    :param embedding_dim: the size of an observation's embedding.
    :param net_arch: the hidden layers between the features extractor and the embedding.
    :param ortho_init: start those layers, and any heads, orthogonal with a gain of sqrt(2) and no bias.
    :param final_relu: end the embedding, and any heads, in a ReLU.
    :param features_extractor_class: an SB3 features extractor. By default, convolutions for images.
    :param features_extractor_kwargs: its settings. The default one takes ``channels``.
    :param normalize_observations: standardise Box observations by running statistics, and clip them to +-5.
    :param newest_frame: of stacked frames, look only at the newest.
    """

    batch_size: int = 256
    embedding_dim: int = 16
    net_arch: Sequence[int] = (64, 64)
    ortho_init: bool = False
    final_relu: bool = False
    features_extractor_class: type[BaseFeaturesExtractor] | None = None
    features_extractor_kwargs: dict[str, Any] | None = None
    normalize_observations: bool = True
    newest_frame: bool = False
    normalize_bonus: bool = True
    _freezes_statistics = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.batch_size = integer("batch_size", self.batch_size)
        self.embedding_dim = integer("embedding_dim", self.embedding_dim)
        self.net_arch = [integer("net_arch", width) for width in self.net_arch]
        self._extractor_kwargs = mapping("features_extractor_kwargs", self.features_extractor_kwargs)
        check_arguments("features_extractor_kwargs key", self._extractor_kwargs, self._extractor_class)
        self._actions = ActionEncoder(self.action_space)
        self._make_networks()

    @property
    def _extractor_class(self) -> type[BaseFeaturesExtractor]:
        return self.features_extractor_class or AnyExtractor

    def _make_networks(self) -> None:
        self._observations = ObservationEncoder(
            self.observation_space,
            self.device,
            self.normalize_observations,
            self.newest_frame,
            self._freezes_statistics,
        )
        with th.random.fork_rng(devices=[]):
            th.default_generator.manual_seed(int(self.rng.integers(2**63)))
            self.networks = nn.ModuleDict(self._build()).to(self.device).eval()

    @abstractmethod
    def _build(self) -> dict[str, nn.Module]:
        """The networks, by name."""

    def _score(self, rows: Rows) -> np.ndarray:
        """What the networks say about each transition."""
        raise NotImplementedError

    def _embedding(self, size: int) -> nn.Module:
        extractor = self._extractor_class(self._observations.space, **self._extractor_kwargs)
        # A user's extractor may hold a module of theirs, which must be neither trained, frozen nor shared.
        if self.features_extractor_class:
            # Torch refuses to copy a computed tensor, such as the weight under `weight_norm`.
            held = (value for module in extractor.modules() for value in vars(module).values())
            computed = {id(value): value.detach() for value in held if getattr(value, "grad_fn", None)}
            extractor = copy.deepcopy(extractor, computed)
        return nn.Sequential(extractor, self._mlp(extractor.features_dim, *self.net_arch, size))

    def _mlp(self, *sizes: int) -> nn.Module:
        return Mlp(*sizes, orthogonal=self.ortho_init, final_relu=self.final_relu)

    @staticmethod
    def _rows(transitions: Transitions) -> Rows:
        fields = (transitions.observations, transitions.actions, transitions.next_observations, transitions.rewards)
        return Rows(*map(flatten, fields))

    def _encoded_actions(self, rows: Rows) -> th.Tensor:
        return th.from_numpy(self._actions(rows.actions)).to(self.device)

    @th.no_grad()
    def _scores(self, transitions: Transitions) -> np.ndarray:
        """:meth:`_score` for every transition, with leading axes ``[steps, n_envs]``."""
        rows, size = self._rows(transitions), self.batch_size
        parts = (rows.part(slice(start, start + size)) for start in range(0, transitions.rewards.size, size))
        scores = join([self._score(part) for part in parts])
        return scores.reshape(*transitions.rewards.shape, *scores.shape[1:])

    def _lasting(self, transitions: Transitions) -> np.ndarray | float:
        return self._scores(transitions)

    def _parts(self) -> dict[str, Any]:
        return {**super()._parts(), "networks": self.networks, "observations": self._observations}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for settings in EARLIER_NETWORKS:
            if self._can_take(state["networks"]):
                break
            vars(self).update(settings)
            self._make_networks()
        super().load_state_dict(state)

    def _can_take(self, weights: dict[str, th.Tensor]) -> bool:
        shapes = [{name: own.shape for name, own in each.items()} for each in (weights, self.networks.state_dict())]
        return shapes[0] == shapes[1]


class LearnedReward(NetworkReward):
    """A reward whose networks train on the transitions.

    :param learning_rate: Adam's.
    :param n_epochs: passes over the transitions in each update.
    :param max_grad_norm: where gradients are clipped.
    """

    learning_rate: float = 1e-3
    n_epochs: int = 1
    max_grad_norm: float = 40.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n_epochs = integer("n_epochs", self.n_epochs)
        positive("max_grad_norm", self.max_grad_norm)

    def _make_networks(self) -> None:
        super()._make_networks()
        trainable = [parameter for parameter in self.networks.parameters() if parameter.requires_grad]
        self.optimizer = th.optim.Adam(trainable, lr=number("learning_rate", self.learning_rate, 0))
        self._descend = GradientStep()
        self._shares_passes = not self.normalize_observations  # an update first moves the statistics
        self._scored: tuple[Transitions, Rows] | None = None

    @abstractmethod
    def _losses(self, rows: Rows) -> dict[str, Loss]:
        """The parts of the loss, by their names in the log."""

    def _scores(self, transitions: Transitions) -> np.ndarray:
        """Where the update will be on these very steps, it can use this forward pass."""
        shape = transitions.rewards.shape
        if (
            not self._shares_passes
            or shape != (self.update_every, self.n_envs)
            or shape[0] * shape[1] > self.batch_size
        ):
            return super()._scores(transitions)
        self._scored = transitions, self._rows(transitions)
        with th.enable_grad():
            scores = self._score(self._scored[1])
        return scores.reshape(*shape, *scores.shape[1:])

    def _update(self, transitions: Transitions, returns: np.ndarray | None) -> dict[str, float]:
        self._observations.observe(transitions.next_observations)
        rows = self._scored[1] if self._scored and self._scored[0] is transitions else self._rows(transitions)
        rows.returns = rows.returns if returns is None else np.ravel(returns)
        self._scored = None
        size = transitions.rewards.size
        n_batches = -(-size // self.batch_size)
        means: dict[str, float] = defaultdict(float)
        for _ in range(self.n_epochs):
            parts = [rows] if n_batches == 1 else map(rows.part, np.array_split(self.rng.permutation(size), n_batches))
            for batch in parts:
                with th.enable_grad():
                    losses = self._losses(batch)
                    total = th.stack([weight * loss for loss, weight in losses.values()]).sum()
                self._descend(self.optimizer, total, self.max_grad_norm)
                batch.outputs = None
                for name, (loss, _) in losses.items():
                    means[name] += loss.item() / (n_batches * self.n_epochs)
        return dict(means)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._scored = None
        super().load_state_dict(state)

    def _parts(self) -> dict[str, Any]:
        return {**super()._parts(), "optimizer": self.optimizer}
