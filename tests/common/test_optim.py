import copy

import pytest
import torch as th
from torch import nn

from sb3_derl.common.extractors import Mlp
from sb3_derl.common.fast.adam import GradientStep
from tests.helpers import weights


def reload(network, optimizer):
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))


def move(network, optimizer):
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(network.parameters()) * 2, network.parameters())


def clear(network, optimizer):
    optimizer.zero_grad()


def freeze(network, optimizer):
    network[0].weight.requires_grad_(not network[0].weight.requires_grad)


@pytest.mark.parametrize("meddle", [None, reload, move, clear, freeze])
@pytest.mark.parametrize(
    ("cls", "kwargs"), [(th.optim.Adam, {"eps": 1e-3}), (th.optim.Adam, {"weight_decay": 0.1}), (th.optim.RMSprop, {})]
)
def test_equals_the_usual_four_calls(cls, kwargs, meddle, device):
    th.manual_seed(0)
    ours = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)).to(device)
    usual, step = copy.deepcopy(ours), GradientStep()
    pairs = [(network, cls(network.parameters(), lr=0.01, **kwargs)) for network in (ours, usual)]
    for index in range(9):
        inputs, max_norm = th.randn(5, 3, device=device), (0.1, 100)[index % 2]
        step(pairs[0][1], 0.5 * ours(inputs).square().sum(), max_norm)
        pairs[1][1].zero_grad()
        (0.5 * usual(inputs).square().sum()).backward()
        nn.utils.clip_grad_norm_(usual.parameters(), max_norm)
        pairs[1][1].step()
        for pair in pairs if meddle and index % 3 == 2 else ():
            meddle(*pair)
    th.testing.assert_close(weights(ours), weights(usual))
    th.testing.assert_close(pairs[0][1].state_dict()["state"], pairs[1][1].state_dict()["state"])


def test_a_nan_gradient_is_not_applied():
    network = nn.Linear(1, 1)
    before = weights(network)
    with pytest.raises(ValueError, match="NaN"):
        GradientStep()(th.optim.Adam(network.parameters()), network(th.tensor([th.nan])).sum(), 1)
    assert weights(network).equal(before)


def test_the_lean_mlp_equals_a_sequential():
    th.manual_seed(0)
    ours = Mlp(3, 5, 4, 2)
    th.manual_seed(0)
    usual, inputs = (
        nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 4), nn.ReLU(), nn.Linear(4, 2)),
        th.randn(7, 3),
    )
    th.testing.assert_close(ours(inputs), usual(inputs))
