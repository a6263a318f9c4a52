"""One cell of a novelty heat map: train a method on altered images, then score the distracted target class."""

from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_derl.rewards.curiosity_bottleneck import MixturePrior, bottleneck, kl_from_prior
from sb3_derl_envs.distractions import DISTRACTIONS, ObjectPatch

METHODS = ("cb", "cb_nokl", "rnd", "simhash")
_CODE = 30
_HASH_BITS = 16
_LEARNING_RATE, _PRIOR_RATE = 1e-3, 3e-3


def _encoder(outputs: int) -> nn.Module:
    """Table 3 of the supplement to Kim et al. (2019). Pooling before the ReLU gives the same, sooner."""
    layers = nn.Conv2d(1, 32, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(32, 64, 5), nn.MaxPool2d(2), nn.ReLU()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, outputs)).to(memory_format=th.channels_last)  # type: ignore[call-overload]


class _Bottleneck(nn.Module):
    def __init__(self, beta: float, rng: np.random.Generator, prior: str) -> None:
        super().__init__()
        self.encoder, self.head = _encoder(2 * _CODE), nn.Linear(_CODE, 10)
        self.beta, self.rng = beta, rng
        self.kl = MixturePrior(_CODE) if prior == "mixture" else kl_from_prior

    def forward(self, images: th.Tensor, labels: th.Tensor) -> th.Tensor:
        """In training the loss, and otherwise the novelty, of each image."""
        code, kl = bottleneck(self.encoder(images), self.rng if self.training else None, self.kl)
        error = F.cross_entropy(self.head(code), labels, reduction="none")
        if self.training:
            return error + self.beta * kl
        return kl if self.beta else error


class _Distillation(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.target, self.predictor = _encoder(_CODE).requires_grad_(False), _encoder(_CODE)

    def forward(self, images: th.Tensor, labels: th.Tensor) -> th.Tensor:
        return (self.predictor(images) - self.target(images)).square().sum(dim=1)


def _pixels(images: np.ndarray) -> th.Tensor:
    return th.from_numpy(images)[:, None] / 255


def _hash_novelty(train: np.ndarray, test: np.ndarray, rng: np.random.Generator) -> float:
    matrix = rng.standard_normal((train[0].size, _HASH_BITS), dtype=np.float32)
    seen, queried = (images.reshape(len(images), -1) @ matrix for images in (train, test))
    seen, queried = ((projected > seen.mean(axis=0)) @ (1 << np.arange(_HASH_BITS)) for projected in (seen, queried))
    return float(np.mean((np.bincount(seen, minlength=1 << _HASH_BITS)[queried] + 1) ** -0.5))


def measure(settings: dict[str, Any], folder: Path, images: np.ndarray, labels: np.ndarray, test: np.ndarray) -> dict:
    """``test`` holds the target class's test images. All cells share their random numbers as far as they can."""
    choices, train_noise, test_noise, rng = np.random.default_rng(settings["seed"]).spawn(4)
    th.manual_seed(settings["seed"])
    name, target = settings["distraction"], settings["target_class"]
    distract = ObjectPatch(images) if name == "object_patch" else DISTRACTIONS[name]()
    to_keep, to_distract = choices.random((2, len(images)))
    kept = (labels != target) | (to_keep < settings["retention"])
    train, labels = images[kept], labels[kept]
    for index in (to_distract[kept] < settings["distraction_probability"]).nonzero()[0]:
        train[index] = distract(train[index], train_noise)
    test = np.array([distract(image, test_noise) for image in test])

    method = settings["method"]
    if method == "simhash":
        return {"novelty": _hash_novelty(train, test, rng)}
    model = (
        _Distillation()
        if method == "rnd"
        else _Bottleneck(settings["beta"] * (method == "cb"), rng, settings.get("prior", "normal"))
    )
    groups = [
        {"params": [p], "lr": _PRIOR_RATE if name.startswith("kl.") else _LEARNING_RATE}
        for name, p in model.named_parameters()
    ]
    optimizer = th.optim.Adam(groups, fused=True)
    # The rate falls to 0, so that a cell shows the data and not the noise of the last few batches.
    schedule = th.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, settings["n_steps"])
    for batch in rng.integers(len(train), size=(settings["n_steps"], settings["batch_size"])):
        optimizer.zero_grad()
        model(_pixels(train[batch]), th.from_numpy(labels[batch]).long()).mean().backward()
        optimizer.step()
        schedule.step()
    with th.no_grad():
        return {"novelty": model.eval()(_pixels(test), th.full((len(test),), target)).mean().item()}
