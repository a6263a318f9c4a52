"""Keeps a policy that copies a few episodes from learning them by heart, from inputs that do not matter."""

import torch as th

from sb3_derl.learning.networks.base import Network

#: The penalty's weight is this over the number of steps that are copied, or of the fewest.
WEIGHT, FEWEST_STEPS = 8.0, 50
#: The root has no finite slope at 0.
_LEAST_SQUARE = 1e-4


class InputPenalty:
    """The sum of the singular values of the first layers' weights, in standardised units: their nuclear norm.

    It leaves a layer only the directions of its inputs that it needs, whether those are inputs or blends of them.

    :param loss: a loss of the copying. Layers that it does not reach, such as a critic's, are left alone.
    :param n_steps: how many steps there are to copy.
    """

    def __init__(self, network: Network, loss: th.Tensor, n_steps: int) -> None:
        self._weight = WEIGHT / max(n_steps, FEWEST_STEPS)
        self._layers = [own for own in network.input_scaling.layers if own.is_trained] if network.input_scaling else []
        if self._layers:
            weights = [layer.parameters()[0] for layer in self._layers]
            gradients = th.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
            self._layers = [layer for layer, own in zip(self._layers, gradients, strict=True) if own is not None]

    def __call__(self, spared: float | None = None) -> th.Tensor | float:
        """:param spared: a singular value counts only up to this share of its layer's largest."""
        total: th.Tensor | float = 0.0
        for layer in self._layers:
            weight = layer.parameters()[0]
            sizes = singular_values(weight / layer.terms[1].to(weight))
            total = total + (sizes.clamp(max=spared * sizes.max().item()) if spared else sizes).sum()
        return self._weight * total


def singular_values(matrix: th.Tensor) -> th.Tensor:
    """By the smaller Gram matrix, which for many inputs is several times quicker than a decomposition of the whole."""
    wide = matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T
    return th.linalg.eigvalsh(wide @ wide.T).clamp(min=_LEAST_SQUARE).sqrt()
