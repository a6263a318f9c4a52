"""``PatchExtractor`` in NumPy, to act. On a few pictures, torch spends more time on its calls than on arithmetic."""

from typing import Any

import numpy as np
import torch as th
from numpy.lib.stride_tricks import sliding_window_view


class PatchFeatures:
    """A snapshot of the extractor's branch for one picture, on the CPU.

    :param gain: what the policy multiplies a picture by before the extractor gets it.
    """

    @th.no_grad()
    def __init__(self, branch: Any, gain: float) -> None:
        weight, shift = branch.first_layer()
        self._is_channels_last = branch.is_channels_last
        self._patch = branch.patches.stride[0]
        self._margins = branch.patches.padding
        self._first = gain * weight.flatten(1).T.numpy()
        self._shift = shift[0].permute(1, 2, 0).numpy()
        self._second = branch.convolution.weight.permute(2, 3, 1, 0).flatten(0, 2).numpy()
        self._second_bias = branch.convolution.bias.detach().numpy()
        self._last = branch.linear.weight.detach().numpy().T
        self._last_bias = branch.linear.bias.detach().numpy()

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        if self._is_channels_last:
            pictures = np.moveaxis(pictures, -1, 1)
        count, depth, height, width = pictures.shape
        rows, columns, channels = self._shift.shape
        size = self._patch
        top, left = self._margins
        padded = np.zeros((count, depth, height + 2 * top, width + 2 * left), np.float32)
        padded[:, :, top : top + height, left : left + width] = pictures
        patches = padded[:, :, : rows * size, : columns * size].reshape(count, depth, rows, size, columns, size)
        first = patches.transpose(0, 2, 4, 1, 3, 5).reshape(-1, depth * size * size).dot(self._first)

        hidden = np.zeros((count, rows + 2, columns + 2, channels), np.float32)
        np.maximum(first.reshape(count, rows, columns, channels) + self._shift, 0, out=hidden[:, 1:-1, 1:-1])
        windows = sliding_window_view(hidden, (3, 3, channels), axis=(1, 2, 3))[:, ::2, ::2]
        second = np.maximum(windows.reshape(-1, 9 * channels).dot(self._second) + self._second_bias, 0)
        return np.maximum(second.reshape(count, -1).dot(self._last) + self._last_bias, 0)
