"""Behavioural cloning: the policy is fitted to the actions of some episodes."""

import numpy as np
import torch as th

from sb3_derl.common.arrays import flatten, join, leaves, take
from sb3_derl.common.fast.adam import GradientStep
from sb3_derl.data.rollout import Sequences
from sb3_derl.data.storage_view import StorageView
from sb3_derl.data.transitions import Transitions
from sb3_derl.learning.learner import Learner
from sb3_derl.learning.scaling.inputs import InputLayer
from sb3_derl.learning.self_imitation import DETOUR_WEIGHT, detours

#: It takes a gradient step for each step of the episodes, within these limits.
FEWEST_STEPS, MOST_STEPS = 3_000, 10_000
BATCH_SIZE = 128
#: Few episodes can be learned by heart from inputs that do not matter. A group lasso, of this weight over the number
#: of steps, keeps the first layers to the inputs that they need.
LASSO = 8.0
_FEWEST_COUNTED = 50
#: In the second half it spares the inputs with this share of the largest norm, so that they can fit the actions.
SPARED = 0.25
RATE = 2e-3  # it falls to 0


def clone(learner: Learner, episodes: list[Transitions], view: StorageView) -> None:
    """:param episodes: as stored, with the actions in the learner's own form."""
    network, rng = learner.network, learner.random.rng
    observations = view.normalize_obs(join([flatten(episode.observations) for episode in episodes]))
    actions = join([flatten(episode.actions) for episode in episodes])
    by_episode = np.split(np.arange(len(actions)), np.cumsum([len(episode.actions) for episode in episodes])[:-1])
    is_first = np.isin(np.arange(len(actions)), [rows[0] for rows in by_episode])
    # A clone of a demonstrator that often idles would, acting greedily, idle for ever.
    totals = np.where(np.concatenate([_is_on_a_loop(episode) for episode in episodes]), DETOUR_WEIGHT, 1).cumsum()

    def draw() -> np.ndarray:
        if not network.is_recurrent:
            return totals.searchsorted(rng.uniform(0, totals[-1], BATCH_SIZE))
        count = -(-BATCH_SIZE * len(episodes) // len(actions))  # memory needs whole episodes
        return np.concatenate([by_episode[index] for index in rng.permutation(len(episodes))[:count]])

    # The learner's own optimizer would carry the size of these gradients into its updates.
    optimizer = th.optim.Adam([own for group in learner.optimizers()[0].param_groups for own in group["params"]])
    trained = set(optimizer.param_groups[0]["params"])
    first_layers = network.input_scaling.layers if network.input_scaling else []
    first_layers = [own for own in first_layers if own.parameters()[0] in trained]
    descend = GradientStep(network.scaled_layers())
    network.prepare()
    with learner.random, th.enable_grad():
        network.set_training(True)
        for share in np.linspace(1, 0, np.clip(len(actions), FEWEST_STEPS, MOST_STEPS), endpoint=False).tolist():
            optimizer.param_groups[0]["lr"] = RATE * min(2 * share, 1)
            rows = draw()
            inputs = network.inputs(Sequences(take(observations, rows), is_first[rows]))
            loss = learner.cloning_loss(inputs, network.action_tensor(actions[rows]))
            size = sum(_size(layer, spares_the_largest=share < 0.5) for layer in first_layers)
            descend(optimizer, loss + LASSO / max(len(actions), _FEWEST_COUNTED) * size)
    learner.end_cloning()


def _is_on_a_loop(episode: Transitions) -> np.ndarray:
    """Whole observations are compared, with any bystanders, so that the last wait at a red light is no loop."""
    return detours([tuple(part.tobytes() for part in step) for step in zip(*leaves(episode.observations), strict=True)])


def _size(layer: InputLayer, spares_the_largest: bool) -> th.Tensor:
    """The sum over its inputs of their weights' norm, in standardised units."""
    weight = layer.parameters()[0]
    norms = weight.norm(dim=0) / layer.terms[1].to(weight)
    return (norms.clamp(max=SPARED * norms.max().item()) if spares_the_largest else norms).sum()
