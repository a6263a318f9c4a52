"""What ``-i`` takes from the run that saved the model, and what it may not change."""

import warnings
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_derl.common.checks import described, mapping
from sb3_derl.zoo.configs import is_python
from sb3_derl.zoo.files import CONFIG, STATISTICS, read_settings, settings_folder


class EarlierRun:
    """A model that was moved out of its run's folder has no files and no settings."""

    def __init__(self, model_file: str, conf: str | None) -> None:
        self._model_file = model_file
        self.folder = settings_folder(model_file)
        # Functions in a Python file do not survive rl-zoo's YAML.
        self.settings = read_settings(self.folder / CONFIG) if self.folder and not (conf and is_python(conf)) else {}

    def file(self, name: str) -> Path | None:
        return self.folder / name if self.folder and (self.folder / name).exists() else None

    def check_normalization(self, normalize: bool) -> None:
        """A model that learned from normalised observations makes no sense of any others."""
        statistics = self.file(STATISTICS)
        if self.folder and self.settings.get("normalize") and not statistics:
            raise ValueError(
                f"{self._model_file} was trained with `normalize`, and {self.folder / STATISTICS} is missing"
            )
        if statistics and not normalize:
            raise ValueError(f"{self._model_file} was trained with `normalize`, which cannot be turned off")
        if normalize and not statistics:
            warnings.warn(
                f"{self._model_file} has no {STATISTICS} in its run, so the statistics start anew", stacklevel=1
            )

    def check_networks(self, model: BaseAlgorithm, policy_kwargs: Any) -> None:
        """rl-zoo ignores ``policy_kwargs`` here, and would still record them as the run's."""
        for name, value in mapping("policy_kwargs", policy_kwargs).items():
            saved = model.policy_kwargs.get(name)
            if described(saved) != described(value):
                was = f"{self._model_file} was saved with policy_kwargs.{name}={saved!r}"
                raise ValueError(f"{was}, which cannot change to {value!r}")
