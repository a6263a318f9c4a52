"""The default features extractor for pictures.

It imports nothing of ours, so that an exported file can carry its source, and open without this package.
"""

import math
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn import functional as F

_PATCH = 4  # pixels a side, unless that gives too few patches or too many
_FEWEST_PATCHES = 8  # along a side of a square of the same area
_MOST_PATCHES = 24  # along the longer side
_CHANNELS = (16, 32)
_SLOWEST_RATE = 0.002  # for each batch
_FARTHEST = 10.0  # scales from the mean


def _is_picture(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3


class Patches(nn.Module):
    """Two convolutions and a linear layer, on a picture's difference from the running mean picture."""

    running_mean: th.Tensor
    running_moments: th.Tensor

    def __init__(self, shape: tuple[int, ...], features_dim: int) -> None:
        super().__init__()
        self.is_channels_last = shape[2] < shape[0]
        depth, height, width = (shape[2], shape[0], shape[1]) if self.is_channels_last else shape
        patch = min(_PATCH, math.isqrt(height * width) // _FEWEST_PATCHES)
        patch = max(patch, math.ceil(max(height, width) / _MOST_PATCHES))
        margins = [math.ceil(-side % patch / 2) for side in (height, width)]
        self.patches = nn.Conv2d(depth, _CHANNELS[0], patch, patch, (margins[0], margins[1]), bias=False)
        self.bias = nn.Parameter(th.zeros(_CHANNELS[0], 1, 1))
        self.convolution = nn.Conv2d(*_CHANNELS, 3, 2, 1)
        cells = math.ceil(math.ceil(height / patch) / 2) * math.ceil(math.ceil(width / patch) / 2)
        self.linear = nn.Linear(_CHANNELS[1] * cells, features_dim)
        self.register_buffer("running_mean", th.zeros(1, depth, height, width))
        # The batches counted, and the mean square and the largest of the differences from the mean.
        self.register_buffer("running_moments", th.zeros(3))

    @th.no_grad()
    def observe(self, pictures: th.Tensor) -> None:
        """Count a batch of pictures, as ``forward`` takes them, into the running statistics."""
        if self.is_channels_last:
            pictures = pictures.movedim(-1, 1)
        count, square, largest = self.running_moments.tolist()
        rate = max(1 / (count + 1), _SLOWEST_RATE)
        self.running_mean.lerp_(pictures.mean(dim=0, keepdim=True), rate)
        differences = pictures - self.running_mean
        square += rate * (differences.square().mean().item() - square)
        self.running_moments.copy_(th.tensor([count + 1, square, max(largest, differences.abs().max().item())]))

    def first_layer(self) -> tuple[th.Tensor, th.Tensor]:
        """Its weight for a raw picture, and what is added at each patch.

        A convolution is linear, so the mean is taken off its small output rather than off the large input.
        """
        _, square, largest = self.running_moments.unbind()
        weight = self.patches.weight / th.where(largest > 0, th.maximum(square.sqrt(), largest / _FARTHEST), 1.0)
        of_the_mean = F.conv2d(self.running_mean.clone(), weight, None, self.patches.stride, self.patches.padding)
        return weight, self.bias - of_the_mean

    def forward(self, pictures: th.Tensor) -> th.Tensor:
        if self.is_channels_last:
            pictures = pictures.movedim(-1, 1)
        weight, shift = self.first_layer()
        pictures = pictures.contiguous(memory_format=th.channels_last)  # in which the convolutions are quicker
        hidden = F.conv2d(pictures, weight, None, self.patches.stride, self.patches.padding)
        hidden = self.convolution(hidden.add_(shift).relu_()).relu_()
        return self.linear(hidden.permute(0, 2, 3, 1).flatten(1)).relu()


class PatchExtractor(BaseFeaturesExtractor):
    """A lean extractor for pictures of any size, whose first layer takes patches that do not overlap.

    It sees each picture's difference from the running mean picture, so that a small thing that moves stands out. Our
    algorithms keep that mean, and a call never changes it. In a Dict, whatever is not a picture is flattened.

    :param observation_space: pictures with their channels first or last, or a Dict with some.
    :param features_dim: the features of each picture.
    """

    def __init__(self, observation_space: spaces.Space, features_dim: int = 128) -> None:
        by_key: Any = (
            observation_space.spaces if isinstance(observation_space, spaces.Dict) else {"": observation_space}
        )
        if not any(map(_is_picture, by_key.values())):
            raise ValueError(f"PatchExtractor needs pictures, not {observation_space}")
        sizes = [features_dim if _is_picture(part) else spaces.flatdim(part) for part in by_key.values()]
        super().__init__(observation_space, sum(sizes))
        self.keys = list(by_key)
        self.branches = nn.ModuleList(
            Patches(part.shape, features_dim) if _is_picture(part) else nn.Flatten() for part in by_key.values()
        )

    def forward(self, observations: th.Tensor | dict[str, th.Tensor]) -> th.Tensor:
        by_key = observations if isinstance(observations, dict) else {"": observations}
        return th.cat([branch(by_key[key]) for key, branch in zip(self.keys, self.branches, strict=True)], dim=1)
