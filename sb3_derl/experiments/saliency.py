"""Grad-CAM (Selvaraju et al., 2017): where a trained agent looks when it chooses an action."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from matplotlib.figure import Figure
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_derl.zoo.trained import load_trained

try:
    from captum.attr import LayerAttribution, LayerGradCam
except ModuleNotFoundError as error:
    raise ImportError("Saliency maps need the `saliency` extra: pip install '.[saliency]'") from error


def _preference(policy: Any, images: th.Tensor) -> th.Tensor:
    """The greedy action's logit or Q-value. For a Box action, half its squared length."""
    if isinstance(policy, ActorCriticPolicy):
        features = policy.extract_features(images)
        features = features[0] if isinstance(features, tuple) else features
        outputs = policy.action_net(policy.mlp_extractor.forward_actor(features))
    elif hasattr(policy, "q_net"):
        outputs = policy.q_net(images)
    elif hasattr(policy, "quantile_net"):
        outputs = policy.quantile_net(images).mean(dim=1)
    else:
        outputs = policy(images, deterministic=True)
    return 0.5 * outputs.square().sum(dim=1) if isinstance(policy.action_space, spaces.Box) else outputs.amax(dim=1)


def _last_convolution(policy: Any, images: th.Tensor) -> nn.Module:
    """The last one on the way to the action: a policy may also hold a critic's and a target network's."""
    actor = getattr(policy, "pi_features_extractor", policy)
    used: list[nn.Module] = []
    convolutions = [module for module in actor.modules() if isinstance(module, nn.Conv2d)]
    hooks = [module.register_forward_hook(lambda layer, *_: used.append(layer)) for module in convolutions]
    _preference(policy, images)
    for hook in hooks:
        hook.remove()
    if not used:
        raise ValueError("Grad-CAM needs a policy with a convolution, such as CnnPolicy")
    return used[-1]


def grad_cam(policy: Any, observations: np.ndarray) -> np.ndarray:
    """A map for each observation, the size of its image, from 0 to 1."""
    policy.set_training_mode(False)
    images = policy.obs_to_tensor(observations)[0].float()
    cam = LayerGradCam(lambda inputs: _preference(policy, inputs), _last_convolution(policy, images))
    coarse = cam.attribute(images, relu_attributions=True)
    maps = LayerAttribution.interpolate(coarse, images.shape[2:], "bilinear")[:, 0].numpy(force=True)
    return maps / np.maximum(maps.max(axis=(1, 2), keepdims=True), 1e-12)


def saliency(out: Path, n_frames: int, every: int, **run: Any) -> None:
    out = out if out.suffix else out.with_suffix(".png")
    model, env = load_trained(**run)
    if not is_image_space(model.observation_space) or hasattr(model.policy, "lstm_actor"):
        raise ValueError("Grad-CAM needs an agent that sees a single image, with a policy that is not recurrent")
    observation, frames = env.reset(), []
    for step in range((n_frames - 1) * every + 1):
        if step % every == 0:
            frames.append(np.array(observation)[0])
        observation = env.step(model.predict(observation)[0])[0]
    env.close()

    images = model.policy.obs_to_tensor(np.array(frames))[0].cpu().numpy()
    columns = min(n_frames, 4)
    rows = math.ceil(n_frames / columns)
    figure = Figure((2.2 * columns, 2.4 * rows), layout="constrained")
    for index, (image, weights) in enumerate(zip(images, grad_cam(model.policy, np.array(frames)), strict=True)):
        panel = figure.add_subplot(rows, columns, index + 1, title=f"Step {index * every}", xticks=[], yticks=[])
        panel.imshow(image[-1] if len(image) % 3 else np.moveaxis(image[-3:], 0, -1), cmap="gray", vmin=0, vmax=255)
        panel.imshow(weights, cmap="autumn_r", alpha=0.6 * weights, vmin=0, vmax=1)
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=100)
    print(out)
