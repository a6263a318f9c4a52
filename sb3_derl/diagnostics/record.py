"""The record of a run, as it is saved with a model."""

from typing import Any

from sb3_derl.saving.files import check_stamp
from sb3_derl.saving.migrations.records import migrate_record

#: The attribute of a model that holds the record, and so a name in saved files.
STATE = "exploration_state"
KIND = "record of exploration"
#: The sums for each period of a run: of steps, of squared bonuses without and with their weight, and of the main
#: learner's steps and rewards. The last column is the coverage.
COLUMNS = ("steps", "bonus", "weighted", "own_steps", "own_reward", "coverage")


def current(state: dict[str, Any]) -> dict[str, Any]:
    """A record of any released format, in today's."""
    return migrate_record(check_stamp(state, KIND, f"The model's {STATE}"))
