"""The explorer's rollouts hold exactly its own steps."""

import numpy as np
import pytest

from sb3_derl.common.arrays import leaves
from sb3_derl.data.own_steps import OwnSteps
from sb3_derl.data.rollout import Rollout, take_rollout
from sb3_derl.data.transitions import Transitions

LENGTH, N_ENVS, N_STEPS = 240, 3, 8


def numbered_steps(rng, wrap):
    """A step's observation and action are its number. An episode's last observation is minus that."""
    numbers = np.arange(LENGTH * N_ENVS).reshape(LENGTH, N_ENVS) + 1
    dones = rng.random(numbers.shape) < 0.15
    following = np.where(dones, -numbers, numbers + N_ENVS)
    zeros, never = np.zeros(numbers.shape), np.zeros_like(dones)
    steps = Transitions(wrap(numbers), numbers, wrap(following), zeros, never, dones)
    return Rollout(steps, zeros, np.roll(dones, 1, axis=0), never, never)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"a": x[..., None], "b": x}], ids=["array", "dict"])
@pytest.mark.parametrize("batch", [1, 5, 8, 24])
def test_each_step_comes_once_with_its_true_next_observation(wrap, batch):
    rng = np.random.default_rng(batch)
    whole = numbered_steps(rng, wrap)
    is_own = np.repeat(rng.random((LENGTH // 4, N_ENVS)) < 0.6, 4, axis=0)
    own_steps, rollouts = OwnSteps(N_ENVS), []
    for start in range(0, LENGTH, batch):
        rows = slice(start, start + batch)
        rollouts += own_steps.add(take_rollout(whole, rows), is_own[rows], N_STEPS)

    given = np.concatenate([rollout.steps.actions for rollout in rollouts], axis=None)
    assert len(set(given)) == len(given) > is_own.sum() - 2 * N_STEPS * N_ENVS
    assert is_own.ravel()[given - 1].all()
    for rollout in rollouts:
        steps = rollout.steps
        for name in ("observations", "next_observations"):
            for own, source in zip(leaves(vars(steps)[name]), leaves(vars(whole.steps)[name]), strict=True):
                assert np.array_equal(own.ravel(), source.ravel()[steps.actions.ravel() - 1])
        # No return runs on across steps that another agent took.
        assert steps.truncated[:-1][np.diff(steps.actions, axis=0) != N_ENVS].all()
