"""Behavioural cloning: the policy is fitted to the actions of some episodes."""

import numpy as np
import torch as th

from sb3_derl.common.arrays import flatten, join, take
from sb3_derl.common.fast.adam import GradientStep
from sb3_derl.common.masks import split_masks
from sb3_derl.common.spaces import Keys
from sb3_derl.data.rollout import Sequences
from sb3_derl.data.storage_view import StorageView
from sb3_derl.data.transitions import Transitions
from sb3_derl.learning.input_penalty import InputPenalty, input_norms
from sb3_derl.learning.learner import Learner
from sb3_derl.learning.self_imitation import DETOUR_WEIGHT, detours

#: It takes a gradient step for each step of the episodes, within these limits.
FEWEST_STEPS, MOST_STEPS = 3_000, 10_000
BATCH_SIZE = 128
#: In the second half the input penalty spares the inputs with this share of the largest norm, so that they can fit.
SPARED = 0.25
RATE = 2e-3  # it falls to 0


def clone(learner: Learner, episodes: list[Transitions], view: StorageView) -> None:
    """:param episodes: as stored, with the actions in the learner's own form."""
    network, rng = learner.network, learner.random.rng
    observations = view.normalize_obs(join([flatten(episode.observations) for episode in episodes]))
    actions = join([flatten(episode.actions) for episode in episodes])
    by_episode = np.split(np.arange(len(actions)), np.cumsum([len(episode.actions) for episode in episodes])[:-1])
    is_first = np.isin(np.arange(len(actions)), [rows[0] for rows in by_episode])
    totals = None if network.is_recurrent else _chances(episodes, Keys(learner.policy.observation_space)).cumsum()

    def draw() -> np.ndarray:
        if totals is not None:
            return totals.searchsorted(rng.uniform(0, totals[-1], BATCH_SIZE))
        count = -(-BATCH_SIZE * len(episodes) // len(actions))  # memory needs whole episodes
        return np.concatenate([by_episode[index] for index in rng.permutation(len(episodes))[:count]])

    def cloning_loss() -> th.Tensor:
        rows = draw()
        inputs = network.inputs(Sequences(take(observations, rows), is_first[rows]))
        return learner.cloning_loss(inputs, network.action_tensor(actions[rows]))

    # The learner's own optimizer would carry the size of these gradients into its updates.
    optimizer = th.optim.Adam([own for group in learner.optimizers()[0].param_groups for own in group["params"]])
    descend = GradientStep(network.scaled_layers())
    network.prepare()
    with learner.random, th.enable_grad():
        network.set_training(True)
        penalty = InputPenalty(input_norms, network, cloning_loss(), len(actions))
        for share in np.linspace(1, 0, np.clip(len(actions), FEWEST_STEPS, MOST_STEPS), endpoint=False).tolist():
            optimizer.param_groups[0]["lr"] = RATE * min(2 * share, 1)
            descend(optimizer, cloning_loss() + penalty(spared=SPARED if share < 0.5 else None))
    learner.end_cloning()


def _chances(episodes: list[Transitions], keys: Keys) -> np.ndarray:
    """Each step's relative chance. A clone of a demonstrator that often idles would, acting greedily, idle for ever."""
    # Whole observations are compared, with any bystanders, so that the last wait at a red light is no loop.
    on_loops = [detours(keys(split_masks(own.observations)[0], len(own.actions))) for own in episodes]
    return np.where(np.concatenate(on_loops), DETOUR_WEIGHT, 1)
