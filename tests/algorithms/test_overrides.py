"""Whatever a script overrides, of all that the stock classes have, takes effect or is refused by name."""

import io
from types import FunctionType

import pytest
import torch as th
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.logger import Logger

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC
from tests.algorithms.test_interface import QUICK, fitted, quick
from tests.helpers import Noise, vec

STOCK = {DeA2C: A2C, DePPO: PPO, DeDQN: DQN, DeSAC: SAC}
every_algorithm = pytest.mark.parametrize("cls", STOCK)
pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch")


def methods(cls):
    """Those that SB3 defines, rather than torch."""
    own = (name for base in cls.__mro__ if base.__module__.startswith("stable_baselines3") for name in vars(base))
    return sorted({name for name in own if isinstance(getattr(cls, name), FunctionType) and name != "__init__"})


def noting(cls, names, called):
    """A subclass whose overrides of these methods note that they ran."""

    def override(name):
        def method(self, *args, **kwargs):
            called.add(name)
            return getattr(super(subclass, self), name)(*args, **kwargs)

        return method

    subclass = type("Own", (cls,), {name: override(name) for name in names})
    return subclass


def use(cls, ours, policy="MlpPolicy"):
    """Train and predict."""
    settings = {name: value for name, value in QUICK[ours].items() if name != "explorer_kwargs"}
    model = cls(policy, fitted(ours, vec(Noise)), seed=0, device="cpu", **settings)
    model.set_logger(Logger(None, []))
    model.learn(60, log_interval=1).predict(model.observation_space.sample())
    return model


@every_algorithm
def test_every_method_of_the_algorithm(cls):
    in_stock, in_ours, accepted = set(), set(), []
    names = [name for name in methods(STOCK[cls]) if name != "_excluded_save_params"]
    use(noting(STOCK[cls], names, in_stock), cls).get_parameters()
    for name in names:
        try:
            noting(cls, [name], set())
            accepted.append(name)
        except TypeError as error:
            assert name in str(error)
    model = use(noting(cls, accepted, in_ours), cls)
    model.get_parameters()
    assert len(in_stock) > 10 and in_stock & set(accepted) <= in_ours


@every_algorithm
def test_what_is_left_out_of_a_saved_file_may_be_overridden(cls):
    called = set()
    use(noting(cls, ["_excluded_save_params"], called), cls).save(io.BytesIO())
    assert called


@every_algorithm
def test_every_method_of_the_policy(cls):
    stock, ignored = STOCK[cls].policy_aliases["MlpPolicy"], []
    in_stock = set()
    use(STOCK[cls], cls, noting(stock, methods(stock), in_stock))
    # DQN's `predict` calls this only to shape a random action, and the exploiter takes none.
    for name in sorted(in_stock - {"is_vectorized_observation"}):
        called = set()
        try:
            use(cls, cls, noting(stock, [name], called))
        except (ValueError, TypeError) as error:
            assert name in str(error)
            continue
        ignored += [name] * (not called)
    assert len(in_stock) > 5 and not ignored


@pytest.mark.parametrize(("cls", "part"), [(DeSAC, "actor"), (DeSAC, "critic"), (DeDQN, "q_net")])
def test_every_method_of_a_part_of_the_policy(cls, part):
    def training_calls(algorithm, names):
        called = set()
        settings = {name: value for name, value in QUICK[cls].items() if name != "explorer_kwargs"}
        model = algorithm("MlpPolicy", fitted(cls, vec(Noise)), seed=0, device="cpu", **settings)
        module = getattr(model.policy, part)
        module.__class__ = noting(type(module), names or methods(type(module)), called)
        model.learn(60)
        return called

    ignored = []
    for name in sorted(training_calls(STOCK[cls], None)):
        try:
            ignored += [name] * (not training_calls(cls, [name]))
        except ValueError as error:
            assert name in str(error)
    assert not ignored


@every_algorithm
def test_every_attribute_of_the_stock_model_can_be_read(cls):
    stock, ours = use(STOCK[cls], cls), use(cls, cls)
    assert [name for name in vars(stock) if not hasattr(ours, name)] == []


@every_algorithm
def test_an_exporter_finds_its_branch_by_isinstance(cls):
    model = quick(cls, vec(Noise))
    assert [stock for stock in STOCK.values() if isinstance(model, stock)] == [STOCK[cls]]


def test_the_temperature_shows_as_in_sac():
    learned, fixed = quick(DeSAC, vec(Noise), ent_coef="auto"), quick(DeSAC, vec(Noise), ent_coef=0.1)
    assert not hasattr(learned, "ent_coef_tensor") and isinstance(learned.ent_coef_optimizer, th.optim.Adam)
    assert hasattr(fixed, "ent_coef_tensor") and fixed.ent_coef_optimizer is None


def test_sacs_own_train_serves_as_an_override():
    class Own(DeSAC):
        train = SAC.train

    model = Own("MlpPolicy", fitted(DeSAC, vec(Noise)), ent_coef="auto", **QUICK[DeSAC])
    before = model.actor.mu.weight.clone()
    assert model.learn(60)._n_updates == 3 * 4 and not model.actor.mu.weight.equal(before)
