"""Observations and actions of any space as network inputs."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor
from torch import nn
from torch.nn import functional as F

from sb3_derl.common.arrays import Observations, by_key, each, leaves
from sb3_derl.common.spaces import is_bounded, parts

_CLIP = 5.0
_MOST_ODD = 8  # values of one input in a batch. More are a change of the task.
_CONTEXT = 32  # earlier observations that a batch is judged with
_MEMORY = 1_000_000  # observations that the statistics cover


class _Categories:
    """One-hot encoding of a Discrete or MultiDiscrete space."""

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete, device: th.device) -> None:
        self.sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
        self.space, self.device = space, device
        self._width = int(self.sizes.sum())
        self._shift = self.sizes.cumsum() - self.sizes - np.ravel(space.start).astype(np.int64)

    def __call__(self, array: np.ndarray) -> th.Tensor:
        return th.from_numpy(self.one_hot(array)).to(self.device)

    def one_hot(self, array: np.ndarray) -> np.ndarray:
        ones = array.reshape(-1, len(self.sizes)).astype(np.int64) + self._shift
        encoded = np.zeros((len(ones), self._width), np.float32)
        encoded[np.arange(len(ones))[:, None], ones] = 1
        return encoded


class _Numbers:
    """A Box or MultiBinary space as floats. Images come out channels first, from 0 to 1."""

    def __init__(self, space: Any, device: th.device, normalize: bool, newest_frame: bool, is_frozen: bool) -> None:
        self.space, self.device = space, device
        self._is_frozen = is_frozen
        self._shape = space.shape or (1,)
        self._is_image = is_image_space(space)
        if self._is_image:
            self._channels_last = not is_image_space_channels_first(space)
            depth, height, width = np.roll(space.shape, int(self._channels_last)).tolist()
            self._depth = (1 if depth % 3 else 3) if newest_frame else depth
            self.space = spaces.Box(0, 255, (self._depth, height, width), np.uint8)
        self.stats = RunningMeanStd(1e-8, self.space.shape or (1,)) if normalize else None
        self._recent = th.zeros((0, *(self.space.shape or (1,))), device=device)
        self.refresh()

    def floats(self, array: np.ndarray) -> th.Tensor:
        array = array.reshape(-1, *self._shape)
        if self._is_image:
            array = (np.moveaxis(array, -1, 1) if self._channels_last else array)[:, -self._depth :]
        tensor = th.from_numpy(array.astype(np.float32, order="C")).to(self.device)
        return tensor.div_(255) if self._is_image else tensor

    def __call__(self, array: np.ndarray) -> th.Tensor:
        tensor = self.floats(array)
        if self.stats is None:
            return tensor
        tensor = tensor.sub_(self._mean).div_(self._std)
        clipped = tensor.clamp(-_CLIP, _CLIP)
        if not self._is_frozen:
            return clipped
        excess = tensor - clipped
        return clipped + excess.sign() * excess.abs().log1p()

    def observe(self, array: np.ndarray) -> None:
        assert self.stats is not None
        batch = self.floats(array)
        if not self._is_image:  # a byte is never odd
            rows = th.cat([self._recent, batch])
            if self.stats.count < len(self._recent) + 1:  # all that was counted is at hand, and can be judged anew
                self.stats, batch = RunningMeanStd(1e-8, batch.shape[1:]), rows
                self.refresh()
            self._recent = rows[-_CONTEXT:].clone()
            batch = self._without_odd(rows)[-len(batch) :]
        mean = batch.mean(dim=0)
        variance = (batch - mean).square_().mean(dim=0)
        self.stats.count = min(self.stats.count, _MEMORY)
        self.stats.update_from_moments(mean.cpu().double().numpy(), variance.cpu().double().numpy(), len(batch))
        self.refresh()

    def _without_odd(self, rows: th.Tensor) -> th.Tensor:
        """Put the median in the place of a value that lies far from all before it, and from nearly all of ``rows``."""
        assert self.stats is not None
        is_far = ((rows - self._mean).abs() > _CLIP * self._std * (self.stats.count >= 1)).flatten(1)
        inputs = is_far.any(dim=0)
        values = rows.flatten(1)[:, inputs]
        if values.numel():
            median = values.median(dim=0).values
            distances = (values - median).abs()
            usual = distances.topk(min(_MOST_ODD, (len(rows) - 1) // 4) + 1, dim=0).values[-1]
            rows.flatten(1)[:, inputs] = th.where(is_far[:, inputs] & (distances > _CLIP * usual), median, values)
        return rows

    def load(self, stats: dict[str, Any]) -> None:
        vars(self.stats).update(stats)
        self._recent = self._recent[:0]
        self.refresh()

    def refresh(self) -> None:
        if self.stats is not None:
            self._mean = th.as_tensor(self.stats.mean, dtype=th.float32, device=self.device)
            self._std = th.as_tensor(np.sqrt(self.stats.var + 1e-8), dtype=th.float32, device=self.device)


class ObservationEncoder:
    """Turns observations into what an SB3 features extractor takes, with any leading axes merged into one.

    :param normalize: standardise Box observations by running statistics, and clip them to +-5.
    :param newest_frame: of an image, keep the last channel, or the last three if they come in threes.
    :param is_frozen: the statistics will not follow the agent, so what lies beyond +-5 counts by its logarithm.
    """

    def __init__(
        self, space: spaces.Space, device: th.device, normalize: bool, newest_frame: bool, is_frozen: bool = False
    ) -> None:
        def encoder(part: spaces.Space) -> _Categories | _Numbers:
            if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
                return _Categories(part, device)
            return _Numbers(part, device, normalize and isinstance(part, spaces.Box), newest_frame, is_frozen)

        self._parts = each(encoder, parts(space))
        encoded = each(lambda part: part.space, self._parts)
        #: The space to build a features extractor for.
        self.space = spaces.Dict(encoded) if isinstance(encoded, dict) else encoded
        self._normalized = {key: part for key, part in by_key(self._parts).items() if getattr(part, "stats", None)}

    def __call__(self, observations: Observations) -> Any:
        return each(lambda part, array: part(array), self._parts, observations)

    def observe(self, observations: Observations) -> None:
        """Add observations to the running statistics, without their odd values."""
        for key, part in self._normalized.items():
            part.observe(by_key(observations)[key])

    def state_dict(self) -> dict[str, Any]:
        return {key: dict(vars(part.stats)) for key, part in self._normalized.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key, part in self._normalized.items():
            part.load(state[key])


class ActionEncoder:
    """Turns actions into flat vectors: one-hot, binary, or from -1 to 1 between a Box's bounds."""

    def __init__(self, space: spaces.Space) -> None:
        self._space = space
        self.size = spaces.flatdim(space)
        self._categories = None
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self._categories = _Categories(space, th.device("cpu"))

    def __call__(self, actions: np.ndarray) -> np.ndarray:
        if self._categories:
            return self._categories.one_hot(actions)
        flat = actions.reshape(-1, self.size)
        if isinstance(self._space, spaces.Box) and is_bounded(self._space):
            low, high = self._space.low.ravel(), self._space.high.ravel()
            flat = (2.0 * flat - low - high) / np.where(high > low, high - low, 1)
        return flat.astype(np.float32)

    def loss(self, predictions: th.Tensor, encoded: th.Tensor) -> th.Tensor:
        """How badly ``predictions`` name the ``encoded`` actions: their cross-entropy, or for a Box squared error."""
        if self._categories:
            parts = predictions.split(self._categories.sizes.tolist(), dim=1)
            total = -(th.cat([part.log_softmax(dim=1) for part in parts], dim=1) * encoded).sum()
        elif isinstance(self._space, spaces.MultiBinary):
            total = F.binary_cross_entropy_with_logits(predictions, encoded, reduction="sum")
        else:
            total = F.mse_loss(predictions, encoded, reduction="sum")
        return total / len(encoded)


class FlatInputs:
    """Observations as the rows of floats that SB3's flattening extractors make of them."""

    def __init__(self, space: spaces.Space) -> None:
        def encoder(part: spaces.Space) -> _Categories | None:
            is_categorical = isinstance(part, spaces.Discrete | spaces.MultiDiscrete)
            return _Categories(part, th.device("cpu")) if is_categorical else None  # type: ignore[arg-type]

        self._parts = each(encoder, parts(space))

    @staticmethod
    def fits(policy: Any) -> bool:
        """Whether that is all that the policy's extractors do."""
        extractors = [module for module in policy.modules() if isinstance(module, BaseFeaturesExtractor)]
        plain = (FlattenExtractor, CombinedExtractor, nn.ModuleDict, nn.Flatten)
        has_images = any(map(is_image_space, leaves(parts(policy.observation_space))))
        return not has_images and all(type(module) in plain for part in extractors for module in part.modules())

    def __call__(self, observations: Observations) -> np.ndarray:
        if isinstance(observations, dict):
            return np.concatenate([self._rows(part, observations[key]) for key, part in self._parts.items()], axis=1)
        return self._rows(self._parts, observations)

    @staticmethod
    def _rows(part: _Categories | None, array: np.ndarray) -> np.ndarray:
        return part.one_hot(array) if part else array.reshape(len(array), -1).astype(np.float32, copy=False)
