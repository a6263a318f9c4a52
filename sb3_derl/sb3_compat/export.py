"""Writing a learner as a file of a stock algorithm."""

import inspect
from typing import Any

from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_derl.common import patch_extractor
from sb3_derl.common.checks import parameters
from sb3_derl.common.extractors import PatchExtractor
from sb3_derl.common.overrides import overridden_methods
from sb3_derl.learning.config import stock_defaults
from sb3_derl.learning.learner import Learner
from sb3_derl.saving.files import File, atomic_write


def export(learner: Learner, path: File, exclude: Any = None, include: Any = None, maskable: bool = False) -> None:
    stock: Any = RecurrentPPO if learner.network.is_recurrent else learner.stock
    policy_class = type(learner.policy)
    arguments = learner.exported_arguments()
    # SB3's constructors add to the policy's arguments, as A2C does its optimizer.
    arguments["policy_kwargs"] = dict(learner.algorithm.policy_kwargs)
    if maskable:
        stock, policy_class = MaskablePPO, MaskableActorCriticPolicy
        arguments["policy_kwargs"] = _maskable_policy_kwargs(learner, arguments["policy_kwargs"])
    if arguments["policy_kwargs"].get("features_extractor_class") is PatchExtractor:
        arguments["policy_kwargs"]["features_extractor_class"] = _PortableExtractor()
    arguments = {name: value for name, value in arguments.items() if name in stock_defaults(stock)}
    algorithm = stock(policy_class, None, device=learner.network.device, _init_setup_model=False, **arguments)
    vars(algorithm).update(learner.exported_attributes())
    with atomic_write(path, ".zip") as file:
        algorithm.save(file, exclude, include)


class _PortableExtractor:
    """Is pickled as the source of ``PatchExtractor``, and unpickled as that class. Bytecode fits one Python."""

    def __reduce__(self) -> tuple:
        names = {"__name__": "exported_patch_extractor", "source": inspect.getsource(patch_extractor)}
        return eval, ("exec(source, globals()) or PatchExtractor", names)

    def __repr__(self) -> str:
        return "PatchExtractor"


def _maskable_policy_kwargs(learner: Learner, given: dict[str, Any]) -> dict[str, Any]:
    policy = learner.policy
    if learner.network.is_recurrent:
        raise ValueError("maskable=True cannot apply to a recurrent policy: no stock algorithm has memory and masks")
    if not isinstance(policy, ActorCriticPolicy) or overridden_methods(policy):
        raise ValueError(f"maskable=True needs one of A2C's or PPO's stock policies, not {type(policy).__name__}")
    built = {
        "net_arch": policy.net_arch,
        "activation_fn": policy.activation_fn,
        "features_extractor_class": policy.features_extractor_class,
        "features_extractor_kwargs": policy.features_extractor_kwargs,
    }
    accepted, _ = parameters(MaskableActorCriticPolicy)
    return {name: value for name, value in (given | built).items() if name in accepted}
