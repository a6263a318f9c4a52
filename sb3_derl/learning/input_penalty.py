"""Keeps a policy that copies a few episodes from learning them by heart, from inputs that do not matter."""

from collections.abc import Callable

import torch as th

from sb3_derl.learning.networks.base import Network

#: The penalty's weight is this over the number of steps that are copied, or of the fewest.
WEIGHT, FEWEST_STEPS = 8.0, 50
#: The root has no finite slope at 0.
_LEAST_SQUARE = 1e-4


class InputPenalty:
    """A cost on the size of the first layers' weights, in standardised units.

    :param sizes_of: :func:`singular_values` or :func:`input_norms`. The penalty is their sum.
    :param loss: a loss of the copying. Layers that it does not reach, such as a critic's, are left alone.
    :param n_steps: how many steps there are to copy.
    """

    def __init__(
        self, sizes_of: Callable[[th.Tensor], th.Tensor], network: Network, loss: th.Tensor, n_steps: int
    ) -> None:
        self._sizes_of = sizes_of
        self._weight = WEIGHT / max(n_steps, FEWEST_STEPS)
        self._layers = [own for own in network.input_scaling.layers if own.is_trained] if network.input_scaling else []
        if self._layers:
            weights = [layer.parameters()[0] for layer in self._layers]
            gradients = th.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
            self._layers = [layer for layer, own in zip(self._layers, gradients, strict=True) if own is not None]

    def __call__(self, spared: float | None = None) -> th.Tensor | float:
        """:param spared: a size counts only up to this share of its layer's largest."""
        total: th.Tensor | float = 0.0
        for layer in self._layers:
            weight = layer.parameters()[0]
            sizes = self._sizes_of(weight / layer.terms[1].to(weight))
            total = total + (sizes.clamp(max=spared * sizes.max().item()) if spared else sizes).sum()
        return self._weight * total


def singular_values(weight: th.Tensor) -> th.Tensor:
    """Their sum, the nuclear norm, keeps a layer to few directions, even where each input is a blend."""
    # For many inputs, the smaller Gram matrix is several times quicker to decompose than the whole.
    wide = weight if weight.shape[0] <= weight.shape[1] else weight.T
    return th.linalg.eigvalsh(wide @ wide.T).clamp(min=_LEAST_SQUARE).sqrt()


def input_norms(weight: th.Tensor) -> th.Tensor:
    """Their sum, a group lasso, keeps a layer to few inputs. Where there are no blends, it needs fewer steps."""
    return weight.norm(dim=0)
