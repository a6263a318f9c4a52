"""How far the exploiter's policy lies from the behaviour, and from the explorer's."""

import torch as th

from sb3_derl.common.arrays import as_array, flatten
from sb3_derl.common.returns import ratios
from sb3_derl.data.rollout import Rollout
from sb3_derl.learning.distributions import kl
from sb3_derl.learning.networks.base import Network


@th.no_grad()
def compare_policies(exploiter: Network, explorer: Network, rollout: Rollout) -> dict[str, float]:
    """Figures for these steps, by their names in the log."""
    inputs = exploiter.inputs(rollout.sequences())
    log_probs = exploiter.log_probs(inputs, exploiter.action_tensor(flatten(rollout.steps.actions)))
    rho = ratios(as_array(log_probs) - rollout.log_probs.ravel())
    figures = {"importance_weight_mean": float(rho.mean()), "importance_weight_max": float(rho.max())}
    if explorer.policy.squash_output == exploiter.policy.squash_output:
        theirs = explorer.distribution(explorer.inputs(rollout.sequences()))
        figures["kl"] = kl(exploiter.distribution(inputs), theirs).mean().item()
    return figures
