"""What to change, as lines that can be pasted. They come in one order, so they never lead in a circle."""

from collections.abc import Iterator
from typing import Any

Record = dict[str, Any]
SAMPLE = "Let it sample its actions, as it did in training: model.predict(observation, deterministic=False)"
PLAY = "Training takes random actions too, so first judge the greedy policy: diagnose(model, env)"
IF_ENOUGH = 'The task sets no info["is_success"]. If that is the return you want, nothing needs changing.'
_NOTHING = "No other change is known to help here. Check that the task can be solved from what the agent sees."

_USUAL_RATES = (3e-5, 6e-3)
#: Each of ours takes all the arguments of these.
_COUNTERPARTS = {"A2C": "DeA2C", "DQN": "DeDQN", "SAC": "DeSAC"}
_COUNTERPARTS |= dict.fromkeys(("PPO", "MaskablePPO", "RecurrentPPO"), "DePPO")
#: These arguments, and these keys of ``policy_kwargs``, mean the same to every algorithm.
_SHARED = {"gamma", "seed", "verbose", "tensorboard_log", "intrinsic_reward_kwargs"}
_SHARED |= {"features_extractor_class", "features_extractor_kwargs", "normalize_images"}


def learn_on(state: Record, fewest: int = 10_000) -> str:
    """The call that trains for as long again."""
    steps = max(state["steps"], fewest)
    return f".learn({round(steps, 2 - len(str(steps))):_}, reset_num_timesteps=False)"


def changes(state: Record, verdict: str, go_on: str | None, states_recur: bool) -> list[str]:
    """The two most promising, and for a plateau also memory. ``go_on`` is that advice, if there is evidence for it."""
    lines = list(_changes(state, verdict, go_on, states_recur))[:2]
    if verdict == "plateau" and "Lstm" not in (policy := state["facts"].get("policy", "MlpPolicy")):
        line = _built(state["facts"] | {"policy": policy.replace("Policy", "LstmPolicy")}, "DePPO")
        lines.append(f"If the task depends on what the agent saw earlier, give it memory: {line}")
    return lines or [_NOTHING]


def _changes(state: Record, verdict: str, go_on: str | None, states_recur: bool) -> Iterator[str]:
    facts = state["facts"]
    algorithm, rate = facts.get("algorithm", ""), facts.get("learning_rate", _USUAL_RATES[0])
    if verdict != "never_found" and not _USUAL_RATES[0] <= rate <= _USUAL_RATES[1]:
        yield f"The learning rate is {rate:g}. Use the default: {_built(facts, algorithm, learning_rate=None)}"
    if verdict == "lost" and not state["evaluations"]:
        callback = ', callback=EvalCallback(eval_env, best_model_save_path="best"))'
        yield f"Train on, and keep the best model: model{learn_on(state).removesuffix(')')}{callback}"
    if verdict == "improving" and go_on:
        yield go_on

    replaying = facts.get("replaying")
    if facts.get("has_goals") and replaying not in (None, algorithm):
        yield f"The task has goals, so learn from those that were reached: {_built(facts, replaying)}"
    elif not facts.get("decoupled"):
        nearest = replaying if facts.get("has_replay") else "DePPO"
        yield f"Use an algorithm that explores: {_built(facts, _COUNTERPARTS.get(algorithm, nearest))}"
    if facts.get("decoupled") and not (verdict == "improving" and go_on):
        yield from _for_ours(state, go_on, states_recur)


def _for_ours(state: Record, go_on: str | None, states_recur: bool) -> Iterator[str]:
    facts, algorithm = state["facts"], state["facts"]["algorithm"]
    # A model's reward is fixed, so a change of it makes a new model, with the trained one's networks.
    rebuilt = f"model = {algorithm}.from_stock(model, env"
    if defaults := dict.fromkeys(facts.get("changed", ())):
        defaults |= {"intrinsic_reward_kwargs": None} if "intrinsic_reward" in defaults else {}
        yield f"Go back to the defaults for exploring: {rebuilt}{_ending(facts, algorithm, defaults)}"
    if go_on:
        yield go_on
    if not states_recur and "inputs" not in facts.get("arguments", {}).get("intrinsic_reward_kwargs", ""):
        inputs = _ending(facts, algorithm, {"intrinsic_reward_kwargs": '{"inputs": inputs}'})
        yield f"To the bonus nearly every state is new. List the inputs that matter: {rebuilt}{inputs}"
    suits_sac = facts.get("replaying") == "DeSAC" and not facts.get("has_pictures")
    following = {"DeA2C": "DePPO", "DeDQN": "DePPO", "DePPO": "DeSAC" if suits_sac else None}
    if (other := following.get(algorithm)) and not facts.get("has_goals"):
        yield f"Try another algorithm: {_built(facts, other)}"
    if not _has_demonstrations(facts):
        yield f"Show it some good episodes: model.add_demonstrations(episodes){learn_on(state)}"
    if state["noisy_inputs"]:
        yield "If the task does not depend on the bystanders, take them out of the observation."


def _kept(facts: Record, algorithm: str, kind: str) -> dict[str, str]:
    """What the script gave of this kind, as far as it means the same to ``algorithm``."""
    is_alike = algorithm in (facts.get("algorithm"), _COUNTERPARTS.get(facts.get("algorithm", "")))
    return {name: source for name, source in facts.get(kind, {}).items() if is_alike or name in _SHARED}


def _has_demonstrations(facts: Record) -> bool:
    return facts.get("demonstrated_return") is not None


def _ending(facts: Record, algorithm: str, changed: dict[str, str | None]) -> str:
    """The rest of a line that builds a model, after ``env``. An argument that is changed to ``None`` is left out."""
    masks = {"use_masking": "True"} if facts.get("uses_masks") and algorithm.startswith("De") else {}
    arguments = {**_kept(facts, algorithm, "arguments"), **masks, **changed}
    listed = "".join(f", {name}={source}" for name, source in arguments.items() if source)
    return f"{listed}).add_demonstrations(episodes)" if _has_demonstrations(facts) else f"{listed})"


def _built(facts: Record, algorithm: str, **changed: str | None) -> str:
    if kept := _kept(facts, algorithm, "policy_kwargs"):
        changed["policy_kwargs"] = "{" + ", ".join(f'"{name}": {source}' for name, source in kept.items()) + "}"
    policy = facts.get("policy", "MlpPolicy")
    own = _kept(facts, algorithm, "own_policy").get(policy, f'"{policy}"')
    return f"model = {algorithm}({own}, env{_ending(facts, algorithm, changed)}"
