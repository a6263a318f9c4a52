import gzip
import math
import struct
import sys

import numpy as np
import pandas as pd
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, SAC

from sb3_derl import ConvExtractor
from sb3_derl.cli import main
from sb3_derl.experiments.novelty import score
from sb3_derl.experiments.saliency import grad_cam
from tests.helpers import ACTION_SPACES, Noise

pytestmark = pytest.mark.usefixtures("in_tmp_path")
LEVELS = np.array([0.1, 0.5, 0.9])
NOVELTY = ["novelty", "--data", "data", "--out", "out", "--grid", "2", "--n-steps", "2", "--batch-size", "4"]


def test_sdr_matches_worked_values_and_the_equation():
    ideal = np.array([[3.0], [2], [1]]).repeat(3, axis=1)
    assert score(ideal + np.array([0, 0.25, 0.5]), LEVELS)[:3] == (pytest.approx(-4), pytest.approx(4), "falls")
    assert score(ideal[::-1] + np.array([0, 0.25, 0.5]), LEVELS)[:3] == (pytest.approx(4), pytest.approx(-4), "rises")
    assert score(ideal + np.array([0, 0.25, 0.5]), LEVELS)[3:] == pytest.approx((100 * (1.25 / 3.25 - 1), 25))
    assert math.isnan(score(ideal, LEVELS).sdr) and score(ideal, LEVELS).ranking_score > 1e6
    noisy = np.random.default_rng(0).random((3, 3))
    signal, distraction = (sum(line.std() * np.corrcoef(line, LEVELS)[0, 1] for line in m) for m in (noisy.T, noisy))
    assert score(noisy, LEVELS).sdr == pytest.approx(signal / distraction)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    images, labels = np.random.default_rng(0).bytes(40 * 784), bytes([0, 1] * 20)
    for split in ("train", "t10k"):
        content = gzip.compress(struct.pack(">4I", 0x803, 40, 28, 28) + images)
        (tmp_path / f"data/{split}-images-idx3-ubyte.gz").write_bytes(content)
        (tmp_path / f"data/{split}-labels.idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 40) + labels)
    return tmp_path / "data"


def test_the_study_writes_its_files_and_resumes(data, tmp_path):
    assert main([*NOVELTY, "--methods", "SimHash", "--distraction", "object-patch"]) == 0
    first = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/runs/*/result.json")}
    assert main([*NOVELTY, "--distraction", "object_patch"]) == 0
    assert len(first) == 4 and all(path.stat().st_mtime_ns == time for path, time in first.items())
    cells = pd.read_csv("out/novelty.csv")
    assert len(cells) == 16 and (cells.novelty > 0).all()
    assert pd.read_csv("out/scores.csv").ranking_score.is_monotonic_decreasing
    assert (tmp_path / "out/heat_maps.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["t10k-images-idx3-ubyte.gz", "train-labels.idx1-ubyte"])
def test_damaged_and_missing_data_is_named(name, data, capsys):
    (data / name).write_bytes((data / name).read_bytes()[:-9])
    assert main(NOVELTY) == 1
    assert f"{name} is damaged" in capsys.readouterr().err
    (data / name).unlink()
    assert main(NOVELTY) == 1
    assert f"has neither {name[:11]}" in capsys.readouterr().err


@pytest.mark.parametrize("cls", [A2C, DQN, SAC])
def test_grad_cam_lights_up_where_the_policy_looks(cls):
    env = Noise(spaces.Box(0, 255, (1, 16, 16), np.uint8), ACTION_SPACES["box1" if cls is SAC else "discrete"])
    settings = {"policy_kwargs": {"features_extractor_class": ConvExtractor, "net_arch": []}, "device": "cpu"}
    policy = cls("CnnPolicy", env, **settings, **({} if cls is A2C else {"buffer_size": 1})).policy
    for name, parameter in policy.named_parameters():
        th.nn.init.constant_(parameter, 0 if "bias" in name else 0.01)
    image = np.zeros((1, 1, 16, 16), np.uint8)
    image[..., 0, 15] = 255
    (weights,) = grad_cam(policy, image)
    assert weights[0, 15] == pytest.approx(1) and not weights[10:].any() and not weights[:, :5].any()


def test_the_saliency_command(tmp_path, capsys):
    for env, status in [("TreasureHunt-v0", 0), ("CartPole-v1", 1)]:
        task = ["--algo", "dual_value_ppo", "--env", env]
        assert main(["train", *task, "-n", "8", "-params", "n_envs:2", "n_steps:4"]) == 0
        assert main(["saliency", *task, "--out", "maps/cam.png", "--n-frames", "3"]) == status
    assert (tmp_path / "maps/cam.png").exists() and "sees a single image" in capsys.readouterr().err


def test_saliency_without_its_extra_names_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "captum.attr", None)
    monkeypatch.delitem(sys.modules, "sb3_derl.experiments.saliency")
    assert main(["saliency", "--algo", "a2c", "--env", "TreasureHunt-v0", "--out", "maps.png"]) == 1
    assert "`saliency` extra" in capsys.readouterr().err
