import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import yaml
from stable_baselines3 import A2C, PPO

from sb3_derl import DeA2C, DePPO, VecIntrinsicReward
from sb3_derl.cli import main
from tests.helpers import python, weights

pytestmark = pytest.mark.usefixtures("in_tmp_path")
TASK = ("--env", "DeepSea-10-v0")
CLEAN = """\
DeepSea-10-v0:
  n_timesteps: 400
  n_envs: 2
  policy: MlpPolicy
  learning_rate: 0.002
  n_steps: 10
  policy_kwargs: "dict(net_arch=[8], activation_fn=nn.Tanh)"
  intrinsic_reward: hash_count
  intrinsic_reward_kwargs: {increment: 0.01, max_states: 1000}
  explorer_kwargs: {learning_rate: lin_0.002, n_steps: 10, policy_kwargs: {net_arch: [8]}}
"""
PLUGINS = {
    "callback": "callback:\n    - sb3_derl.IntrinsicRewardCallback:",
    "wrapper": "vec_env_wrapper:\n    - sb3_derl.VecIntrinsicReward:",
}


def train(*args, algo="dea2c", task=TASK):
    assert main(["train", "--algo", algo, *task, "--seed", "0", "--device", "cpu", *map(str, args)]) == 0


def plugin_file(tmp_path, plugin):
    (tmp_path / "bonus.yml").write_text(f"""\
default:
  n_timesteps: 200
  policy: MlpPolicy
  normalize: true
  {PLUGINS[plugin]}
        intrinsic_reward: Count
        intrinsic_reward_kwargs: {{increment: 1e-2}}
        intrinsic_coef: 1e2
""")
    return tmp_path / "bonus.yml"


@pytest.mark.parametrize("algo", ["dea2c", "deppo", "dedqn", "dual_value_ppo"])
def test_train_resume_and_enjoy(algo, tmp_path, capsys):
    train("-n", "4e2", "--eval-freq", 200, "-tb", "tb", "--save-replay-buffer", "--save-freq", 200, "-P", algo=algo)
    run = tmp_path / "logs" / algo / "DeepSea-10-v0_1"
    assert (run / "rl_model_200_steps.zip").exists() and list(tmp_path.glob("tb/*/*/events*"))
    train("-n", 100, "-i", run / "DeepSea-10-v0.zip", algo=algo)
    assert ("Loading replay buffer" in capsys.readouterr().out) == (algo == "dedqn")
    assert main(["enjoy", "--algo", algo, *TASK, "-n", "20", "--no-render"]) == 0
    assert "2 Episodes" in capsys.readouterr().out


def test_resuming_keeps_the_learners_and_the_counts(tmp_path):
    train("-conf", "paper/dea2c-count", "-n", 200)
    train("-conf", "Paper/DeA2C_count.yml", "-n", 200, "-i", "logs/dea2c/DeepSea-10-v0_1/DeepSea-10-v0.zip")
    model = DeA2C.load("logs/dea2c/DeepSea-10-v0_2/DeepSea-10-v0.zip")
    assert (model._n_updates, model.explorer._n_updates) == (20, 20)
    assert model.reward_module.state_dict()["table"]["counts"].sum() == 400


def test_files_as_people_write_them_give_the_same_run(tmp_path):
    anchored = CLEAN.replace("DeepSea-10-v0:", "shared: &shared") + "DeepSea-10-v0:\n  <<: *shared\n"
    variants = [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.002", "2e-3").replace("400", "4e2").replace("1000", "1e3").replace("0.01", "1E-2").encode(),
        CLEAN.replace("n_steps: 10", "n_steps: 10.0").replace("[8]}", "[8.0]}").replace("400", '"400"').encode(),
        CLEAN.replace("hash_count", "Hash-Count").replace("DeepSea", "deepsea").replace("MlpP", "mlpp").encode(),
        CLEAN.replace(
            '"dict(net_arch=[8], activation_fn=nn.Tanh)"', "{net_arch: [8], activation_fn: nn.Tanh}"
        ).encode(),
        CLEAN.replace("{net_arch: [8]}", '"dict(net_arch=[8])"').encode(),
        anchored.encode(),
        CLEAN.replace(" MlpPolicy", "").encode(),
        f"{CLEAN}  env_kwargs: None\n".encode(),
    ]
    results = []
    for index, content in enumerate(variants, 1):
        (tmp_path / "my file.YAML").write_bytes(content)
        train("-conf", "my file.YAML", "-f", "my logs", algo="DeA2C", task=("--env", "deepsea-10-v0"))
        results.append(weights(DeA2C.load(f"my logs/dea2c/DeepSea-10-v0_{index}/DeepSea-10-v0.zip").policy))
    assert all(result.equal(results[0]) for result in results)
    command = (tmp_path / "my logs/dea2c/DeepSea-10-v0_1/DeepSea-10-v0/command.txt").read_text()
    assert command.startswith("sb3-derl train --algo DeA2C") and command.endswith("-f 'my logs'")


def test_hyperparams_merge_into_nested_values():
    changes = ["explorer_kwargs:dict(ent_coef=0.5)", "explorer_kwargs.policy_kwargs.net_arch:[4]", "correction:vtrace"]
    train("-conf", "paper/dea2c-count", "-n", 20, "-params", *changes)
    model = DeA2C.load("logs/dea2c/DeepSea-10-v0_1/DeepSea-10-v0.zip")
    explorer = model.explorer
    assert (explorer.ent_coef, explorer.n_steps, explorer.policy.net_arch, model.correction) == (0.5, 5, [4], "vtrace")
    assert explorer.policy.optimizer.defaults["eps"] == 1e-3


def test_env_kwargs_reach_evaluation_and_enjoy(tmp_path, capsys):
    (tmp_path / "a.yml").write_text("default: {n_timesteps: 40, env_kwargs: {left: 3}}")
    task = ("--env", "Hallway-v0")
    train("-conf", "a.yml", "--eval-freq", 40, "--env-kwargs", "right:1", task=task)
    assert (np.load("logs/dea2c/Hallway-v0_1/evaluations.npz")["ep_lengths"] == 6).all()
    assert main(["enjoy", "--algo", "dea2c", *task, "-n", "6"]) == 0
    assert "Episode Length 6" in capsys.readouterr().out


@pytest.mark.parametrize("plugin", PLUGINS)
def test_plugins_from_yaml_resume_and_leave_scores_alone(plugin, tmp_path, capsys):
    conf = plugin_file(tmp_path, plugin)
    train("-conf", conf, "--eval-freq", 100, "--log-interval", 10, algo="a2c")
    assert "bonus_mean" in capsys.readouterr().out
    assert np.load("logs/a2c/DeepSea-10-v0_1/evaluations.npz")["results"].max() < 1
    train("-conf", conf, "-i", "logs/a2c/DeepSea-10-v0_1/DeepSea-10-v0.zip", algo="a2c")
    run = tmp_path / "logs/a2c/DeepSea-10-v0_2"
    if plugin == "callback":
        state = A2C.load(run / "DeepSea-10-v0.zip").intrinsic_reward_state["state"]
    else:
        env = A2C("MlpPolicy", "DeepSea-10-v0").env
        state = VecIntrinsicReward.load(run / "DeepSea-10-v0/intrinsic_reward.pkl", env).reward_module.state_dict()
    assert state["table"]["counts"].sum() == pytest.approx(400 * 0.01)
    assert main(["enjoy", "--algo", "a2c", *TASK, "-n", "10", "--no-render"]) == 0
    assert float(capsys.readouterr().out.split("Mean reward:")[1].split()[0]) < 1


def test_plugins_work_under_the_stock_zoo(tmp_path):
    """In a new process, since our command registers itself with the zoo."""
    flags = ["--algo", "a2c", *TASK, "--gym-packages", "sb3_derl", "--eval-freq", "100", "--log-interval", "10"]
    files = [str(plugin_file(tmp_path, plugin).rename(f"{plugin}.yml")) for plugin in PLUGINS]
    code = f"""
import sys
from rl_zoo3.train import train
for file in {files}:
    sys.argv = ["train", *{flags}, "-conf", file]
    train()
    print("End of a run")
"""
    output = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    for run, (plugin, text) in enumerate(zip(PLUGINS, output.split("End of a run")[:-1], strict=True), 1):
        assert np.load(f"logs/a2c/DeepSea-10-v0_{run}/evaluations.npz")["results"].max() < 1
        assert ("bonus_mean" in text) == (plugin == "callback")


def test_a_stock_algorithm_falls_back_to_the_zoos_file_and_takes_the_reward_keywords(tmp_path):
    train(
        "-n",
        64,
        "-params",
        "intrinsic_reward:rnd",
        "n_epochs:1",
        "policy:MLPPOLICY",
        algo="ppo",
        task=("--env", "CartPole-v1"),
    )
    saved = yaml.unsafe_load((tmp_path / "logs/ppo/CartPole-v1_1/CartPole-v1/config.yml").read_text())
    assert (saved["n_envs"], saved["clip_range"]) == (8, "lin_0.2")
    assert saved["callback"] == [{"sb3_derl.IntrinsicRewardCallback": {"intrinsic_reward": "rnd"}}]


@pytest.mark.parametrize("algo", ["dea2c", "deppo", "dedqn", "dual_value_ppo"])
def test_optimize_and_train_from_a_trial(algo, capsys):
    study = ("--storage", "study.log", "--study-name", "s", "-n", 200)
    train("--optimize", "--n-trials", 2, "--no-optim-plots", *study, algo=algo)
    output = capsys.readouterr().out
    assert "Number of finished trials:  2" in output
    for trial in (0, 1):  # the first has the defaults
        train("--trial-id", trial, *study, algo=algo)
        output = capsys.readouterr().out
        assert ("'learning_rate'" in output) == ("'intrinsic_reward'" in output) == bool(trial)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--algo", "dea2x"], "Did you mean 'dea2c'"),
        (["--env", "DeepSea-10"], "Did you mean 'DeepSea-10-v0'"),
        (["-conf", "paper/dea2c-cont"], "Did you mean 'paper/dea2c-count'"),
        (["-conf", "paper/dea2c-count", "--env", "CartPole-v1"], "no entry for CartPole-v1"),
        (["-conf", "twice.yml"], "'n_steps' on line 3 is given twice"),
        (["-conf", "broken.yml"], "broken.yml is not valid YAML"),
        (["-params", "n_step:5"], "Did you mean 'n_steps'"),
        (["-params", "learning_rate:fast"], "learning_rate must be a number"),
        (["-params", "explorer_kwargs.gama:1", "--optimize"], "Did you mean 'gamma'"),
        (["--algo", "a2c", "-conf", "paper/a2c-rnd", "-params", "intrinsic_reward_kwargs.lr:1"], "'lr'"),
        (["--env", "DeepSea-v0", "--env-kwargs", "size:1e6"], "size must be"),
        (["--env", "MiniGrid-Empty-5x5-v0"], "MiniGridOneHot"),
        (["--algo", "dedqn", "--env", "Pendulum-v1"], "only Discrete"),
        (["-i", "broken.zip"], "broken.zip is damaged"),
        (["--algo", "a2c", "-conf", "paper/a2c", "-i", "broken.zip"], "broken.zip is damaged"),
        (["-n", "many"], "many"),
        (["-i", "absent.zip"], "absent.zip is not an existing .zip file"),
        (["--eval-episodes", "0"], "--eval-episodes: it must be at least 1"),
        (["-params", "scale_inputs:flase"], 'scale_inputs must be "auto" or false'),
        (["-params", "explorer_kwargs.use_sde:no"], "use_sde must be true or false"),
        (["-params", "intrinsic_reward_kwargs.center_bonus:flase"], "center_bonus must be true or false"),
        (["--env-kwargs", "deterministic:flase"], "deterministic must be true or false"),
        (["-params", "normalize:ture"], "normalize must be true, false or a dict"),
        (["-params", "policy_kwargs:small net"], "policy_kwargs must be a dict"),
        (["-params", "monitor_kwargs:small net"], "monitor_kwargs must be a dict"),
        (["--algo", "a2c", "-conf", "paper/a2c", "-params", "policy:MlpPolcy"], "Did you mean 'MlpPolicy'"),
        (["-params", "policy_kwargs.net_arch:64"], "net_arch must list"),
        (["-params", "n_steps:1e15"], "Is n_steps, n_envs"),
        (["--algo", "a2c", "-conf", "paper/a2c", "-params", "gamma:abc"], "gamma must be a finite number"),
        (["--algo", "a2c", "-conf", "paper/a2c", "-params", "use_sde:no"], "use_sde must be true or false"),
        (["--algo", "a2c", "-conf", "paper/a2c", "-params", "intrinsic_coef:1"], "has no intrinsic_reward"),
    ],
)
def test_a_mistake_prints_one_message_and_leaves_no_run(args, message, tmp_path, capsys):
    (tmp_path / "twice.yml").write_text("default:\n  n_steps: 5\n  n_steps: 6\n")
    (tmp_path / "broken.yml").write_text("default: [")
    (tmp_path / "broken.zip").write_text("not a model")
    assert main(["train", "--algo", "dea2c", *TASK, *args]) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("sb3-derl: error:") == 1 and "Traceback" not in error
    assert not list(tmp_path.glob("logs/*/*"))


@pytest.mark.parametrize(("number", "vec_env"), [(signal.SIGINT, "subproc"), (signal.SIGTERM, "dummy")])
def test_a_signal_leaves_a_checkpoint_that_resumes(number, vec_env, tmp_path, start_command):
    flags = ["--algo", "dea2c", *TASK, "-n", "1e9", "--eval-freq", "100", "--vec-env", vec_env, "-params", "n_envs:1"]
    process = start_command("train", *flags, in_new_python=vec_env == "subproc")  # with a user's fork server
    run = tmp_path / "logs/dea2c/DeepSea-10-v0_1"
    while not (run / "best_model.zip").exists() and process.is_alive():
        time.sleep(0.05)
    os.killpg(process.pid, number)  # to the whole group, as a terminal does
    process.join(60)
    assert process.exitcode == 128 + number
    assert DeA2C.load(run / "DeepSea-10-v0.zip").num_timesteps >= 100
    train("-n", 40, "-i", run / "DeepSea-10-v0.zip")


def test_imports_stay_light():
    code = """
import sys
from sb3_derl.cli import main
assert "torch" not in sys.modules
from sb3_derl import *
print({"rl_zoo3", "minigrid"} & set(sys.modules))
"""
    assert python(code).strip() == "set()"


@pytest.mark.parametrize("betas", ["[0.0, 0.99]", "['0.0', 9.9e-1]"])
def test_floats_stay_floats_at_any_depth(betas, tmp_path):
    adam = f"{{optimizer_kwargs: {{betas: {betas}, weight_decay: 0.0}}, net_arch: {{pi: [8.0], vf: [8e0]}}}}"
    (tmp_path / "a.yml").write_text(f"default: {{n_timesteps: 8, n_steps: 4.0, gamma: 1.0, policy_kwargs: {adam}}}")
    for algo, cls in [("ppo", PPO), ("deppo", DePPO)]:
        train("-conf", "a.yml", "-params", "batch_size:4", algo=algo)
        model = cls.load(f"logs/{algo}/DeepSea-10-v0_1/DeepSea-10-v0.zip")
        found = [*model.policy.optimizer.defaults["betas"], model.gamma, model.n_steps, model.policy.net_arch]
        assert repr(found) == "[0.0, 0.99, 1.0, 4, {'pi': [8], 'vf': [8]}]"
