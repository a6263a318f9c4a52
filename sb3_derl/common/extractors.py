"""Networks: features extractors for images of any size and for any space, and a lean MLP."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn import functional as F

from sb3_derl.common.arrays import leaves
from sb3_derl.common.checks import integer
from sb3_derl.common.patch_extractor import PatchExtractor
from sb3_derl.common.spaces import is_picture, parts

_NATURE_LAYERS = ((8, 4, 0), (4, 2, 0), (3, 1, 0))  # kernel, stride, padding
_NATURE_MIN_SIDE = 36
_SMALL_LAYERS = ((3, 2, 1), (3, 2, 1), (3, 1, 1))

PatchExtractor.__module__ = "sb3_derl"  # saved models name this class, so they use its public name


class ConvExtractor(BaseFeaturesExtractor):
    """Up to three convolutions, flattened. It fits images that are too small for SB3's ``NatureCNN``.

    From 36 pixels a side the kernels and strides are those of Mnih et al. (2015). Below that they are
    3 x 3, padded, with strides 2, 2 and 1.

    :param observation_space: images, channels first.
    :param channels: the width of each convolution.
    """

    __module__ = "sb3_derl"  # saved models name this class, so they use its public name

    def __init__(self, observation_space: spaces.Box, channels: Sequence[int] = (16, 32, 32)) -> None:
        if len(observation_space.shape or ()) != 3 or not 1 <= len(channels) <= 3:
            raise ValueError(f"ConvExtractor needs images and 1 to 3 channels, not {observation_space} and {channels}")
        depth, *sides = observation_space.shape
        shapes = _NATURE_LAYERS if min(sides) >= _NATURE_MIN_SIDE else _SMALL_LAYERS
        layers: list[nn.Module] = []
        for width, (kernel, stride, padding) in zip(channels, shapes, strict=False):
            layers += [nn.Conv2d(depth, width, kernel, stride, padding), nn.ReLU()]
            depth, sides = width, [(side + 2 * padding - kernel) // stride + 1 for side in sides]
        super().__init__(observation_space, depth * sides[0] * sides[1])
        self.cnn = nn.Sequential(*layers, nn.Flatten())

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.cnn(observations)


class PooledExtractor(BaseFeaturesExtractor):
    """One wide convolution over the standardised image, and each channel's maximum.

    It sees how nearby things lie to each other and to the image's edge, so what is learned in one place holds in all.

    :param observation_space: images, channels first.
    :param channels: the width of the convolution, and so the number of features.
    :param kernel_size: its reach, in pixels.
    """

    __module__ = "sb3_derl"

    def __init__(self, observation_space: spaces.Box, channels: int = 16, kernel_size: int = 7) -> None:
        if len(observation_space.shape or ()) != 3:
            raise ValueError(f"PooledExtractor needs images, not {observation_space}")
        super().__init__(observation_space, integer("channels", channels))
        size = integer("kernel_size", kernel_size)
        self.convolution = nn.Conv2d(observation_space.shape[0], self.features_dim, size)
        self._margins = [size // 2] * 4

    def forward(self, observations: th.Tensor) -> th.Tensor:
        # A margin of 0 would look like a plain background, and hide the edge.
        maps = self.convolution(F.pad(F.layer_norm(observations, observations.shape[1:]), self._margins, value=1.0))
        return F.adaptive_max_pool2d(maps, 1).flatten(1).relu()


class _ChannelsFirst(nn.Module):
    def forward(self, images: th.Tensor) -> th.Tensor:
        return images.movedim(-1, 1)


class AnyExtractor(BaseFeaturesExtractor):
    """A :class:`ConvExtractor` for each image in the space, and the rest flattened."""

    _is_image: Any = staticmethod(is_picture)

    def __init__(self, observation_space: spaces.Space, channels: Sequence[int] = (16, 32, 32)) -> None:
        branches, widths = zip(*(self._branch(p, channels) for p in leaves(parts(observation_space))), strict=True)
        super().__init__(observation_space, sum(widths))
        self.branches = nn.ModuleList(branches)

    def _branch(self, space: Any, channels: Sequence[int]) -> tuple[nn.Module, int]:
        if not self._is_image(space):
            return nn.Flatten(), spaces.flatdim(space)
        is_last = not is_image_space(space) and space.shape[2] < space.shape[0]  # the encoder has turned SB3's images
        convolutions = ConvExtractor(spaces.Box(0, 1, np.roll(space.shape, int(is_last)).tolist()), channels)
        return nn.Sequential(_ChannelsFirst(), convolutions) if is_last else convolutions, convolutions.features_dim

    def forward(self, observations: th.Tensor | dict[str, th.Tensor]) -> th.Tensor:
        features = [branch(part) for branch, part in zip(self.branches, leaves(observations), strict=True)]
        return features[0] if len(features) == 1 else th.cat(features, dim=1)


class FlatFloatsExtractor(AnyExtractor):
    """For the rewards that version 1.0 saved, which flattened float images."""

    _is_image = staticmethod(is_image_space)


class Mlp(nn.Module):
    """Linear layers of the given ``sizes``, input first, with ReLU between them.

    It computes what a ``Sequential`` would, in one module call and with no transposes. On a batch of a few
    rows, those cost more than the arithmetic.
    """

    def __init__(self, *sizes: int, orthogonal: bool = False, final_relu: bool = False) -> None:
        super().__init__()
        self._final_relu = final_relu
        self._names = [(f"weight{index}", f"bias{index}") for index in range(len(sizes) - 1)]
        for index, (inputs, outputs) in enumerate(pairwise(sizes)):
            layer = nn.Linear(inputs, outputs)
            if orthogonal:
                nn.init.orthogonal_(layer.weight, 2**0.5)
                nn.init.zeros_(layer.bias)
            self.register_parameter(f"weight{index}", nn.Parameter(layer.weight.detach().T.contiguous()))
            self.register_parameter(f"bias{index}", layer.bias)

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        for index, (weight, bias) in enumerate(self._names):
            inputs = th.addmm(getattr(self, bias), inputs.relu_() if index else inputs, getattr(self, weight))
        return inputs.relu_() if self._final_relu else inputs
