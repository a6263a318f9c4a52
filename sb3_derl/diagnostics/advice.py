"""What to change, as a line that can be pasted. None is given to a run that already follows it."""

from typing import Any

Facts = dict[str, Any]
USUAL_RATE = 3e-4
NOTHING_KNOWN = (
    "No change of settings is known to help here. Check that the task can be solved from what the agent sees."
)


def _constructor(facts: Facts, algorithm: str, policy: str | None = None, more: str = "") -> str:
    return f'model = {algorithm}("{policy or facts.get("policy", "MlpPolicy")}", env{more})'


def longer(steps: int, reason: str) -> str:
    rounded = int(float(f"{max(2 * steps, 10_000):.1g}"))
    return f"{reason}, so go on: model.learn({rounded:_}, reset_num_timesteps=False)"


def higher_rate(facts: Facts) -> str | None:
    rate = facts.get("learning_rate", USUAL_RATE)
    if rate >= USUAL_RATE / 10:
        return None
    return f"The learning rate is {rate:g}. Build the model with learning_rate={USUAL_RATE:g}"


def after_a_loss(facts: Facts) -> str:
    rate = facts.get("learning_rate", USUAL_RATE)
    if rate > 20 * USUAL_RATE:
        return f"The learning rate is {rate:g}. Build the model with learning_rate={USUAL_RATE:g}"
    return 'Keep the best model: model.learn(..., callback=EvalCallback(eval_env, best_model_save_path="best"))'


def sampling() -> str:
    return "Let it sample its actions, as it did in training: model.predict(observation, deterministic=False)"


def memory(facts: Facts) -> str | None:
    if facts.get("is_recurrent"):
        return None
    policy = facts.get("policy", "MlpPolicy").replace("Policy", "LstmPolicy")
    return f"Try a recurrent policy: {_constructor(facts, 'DePPO', policy)}"


def hindsight(facts: Facts) -> str | None:
    if not facts.get("could_use_her"):
        return None
    algorithm = "DeSAC" if facts["has_box_actions"] else "DeDQN"
    line = _constructor(facts, algorithm, "MultiInputPolicy", ", replay_buffer_class=HerReplayBuffer")
    return f"The task has goals, so learn from those that were reached: {line}"


def exploration(facts: Facts) -> str | None:
    """A decoupled algorithm, with its defaults."""
    if not facts.get("decoupled"):
        return f"Use an algorithm that explores: {_constructor(facts, facts.get('counterpart', 'DePPO'))}"
    if changed := facts.get("changed"):
        settings = ", ".join(f"{name}={value!r}".replace("'", '"') for name, value in changed.items())
        return f"Go back to the defaults for exploring. Build the model with {settings}"
    return None
