import json
import os
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest
from filelock import FileLock

from sb3_derl.cli import main
from sb3_derl.experiments.sweep_file import SweepFile

pytestmark = pytest.mark.usefixtures("in_tmp_path")
SWEEP = """\
envs: [DeepSea-10-v0]
methods:
  Ours: {algo: dea2c, conf: paper/dea2c-count}
  Stock: {algo: a2c, conf: paper/a2c-count, hyperparams: {ent_coef: 0.01}}
seeds: [0, 1]
n_episodes: 20
n_evaluations: 4
"""


def sweep(tmp_path, text, *flags):
    (tmp_path / "my sweep.yml").write_text(text)
    return main(["sweep", "my sweep.yml", "--out", "my runs", *flags])


def finished(tmp_path):
    return {path.parent.name: path.stat().st_mtime_ns for path in tmp_path.glob("my runs/runs/*/result.json")}


def results(tmp_path):
    assert main(["report", "my runs"]) == 0
    return pd.read_csv(tmp_path / "my runs/report/results.csv")


def test_one_grid_reaches_both_hosts(tmp_path):
    grid = "grid: {intrinsic_coef: [1e-1, 10], intrinsic_reward_kwargs.increment: [5]}\n"
    (tmp_path / "s.yml").write_bytes(
        (SWEEP + grid).replace("20", "'2e1'").replace("a2c,", "A2C,").replace("\n", "\r\n").encode("utf-8-sig")
    )
    runs = SweepFile(tmp_path / "s.yml").runs()
    ours, stock = runs[0].settings["hyperparams"], runs[-1].settings["hyperparams"]
    assert (len(runs), ours["n_timesteps"], ours["intrinsic_coef"], stock["ent_coef"]) == (8, 200, 0.1, 0.01)
    assert ours["intrinsic_reward_kwargs"] == {"increment": 5}
    expected = {"intrinsic_reward": "count", "intrinsic_coef": 10, "intrinsic_reward_kwargs": {"increment": 5}}
    assert stock["callback"] == [{"sb3_derl.IntrinsicRewardCallback": expected}]


def test_a_killed_sweep_resumes_and_changed_settings_are_never_mixed_in(tmp_path, capsys, start_command):
    (tmp_path / "my sweep.yml").write_text(SWEEP)
    process = start_command("sweep", "my sweep.yml", "--out", "my runs")
    while not finished(tmp_path) and process.is_alive():
        time.sleep(0.01)
    process.kill()
    process.join()
    before = finished(tmp_path)
    assert 0 < len(before) < 4 and (results(tmp_path).status == "done").sum() == len(before)
    assert "Missing runs" in (tmp_path / "my runs/report/results.md").read_text()

    assert sweep(tmp_path, SWEEP, "--jobs", "2") == 0
    whole = finished(tmp_path)
    assert len(whole) == 4 and before.items() <= whole.items()
    run = next(tmp_path.glob("my runs/runs/dea2c-*"))
    result = json.loads((run / "result.json").read_text())
    assert result["steps"] == [50, 100, 150, 200] and result["optimal_return"] == 0.99 and "torch" in result["versions"]
    assert list(run.glob("tb/*/*/events*")) and list(run.glob("dea2c/*/evaluations.npz"))
    assert main(["enjoy", "--algo", "dea2c", "--env", "DeepSea-10-v0", "-f", str(run), "-n", "10", "--no-render"]) == 0

    changed = SWEEP.replace("0.01", "0.02").replace("Ours", "Renamed")
    assert sweep(tmp_path, changed, "--dry-run") == 0
    assert "4 runs: 2 done, 2 to do" in capsys.readouterr().out and finished(tmp_path) == whole
    assert sweep(tmp_path, changed) == 0
    table = results(tmp_path)
    assert table.run.isin(whole).tolist() == [True, True, False, False] and len(finished(tmp_path)) == 6


def test_failed_runs_are_named_and_do_not_stop_the_others(tmp_path, capsys):
    text = """\
gym_packages: [tests.experiments.faulty]
envs: [Crashing-v0, Spoiled-v0, DeepSea-10-v0]
methods: {Ours: {algo: dea2c}}
n_timesteps: 100
n_evaluations: 1
"""
    assert sweep(tmp_path, text) == 1
    error = capsys.readouterr().err
    logs = [line.split(": ")[1] for line in error.splitlines() if line.endswith("log.txt")]
    assert "2 of 3 runs failed" in error and len(finished(tmp_path)) == 1
    assert "exit code 9" in (tmp_path / logs[0]).read_text() and "NaN" in (tmp_path / logs[1]).read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[DeepSea-10-v0]", "{DeepSea-10-v0: {mark: 1}}", "random of DeepSea-10-v0 must be a finite number"),
        ("[DeepSea-10-v0]", "{DeepSea-10-v0: {mark: 1, random: 1}}", "must be above"),
        ("seeds:", "extends: my sweep.yml\nseeds:", "extends itself"),
        ("n_evaluations: 4", "n_evaluations: 1e9", "n_evaluations must be from 1 to 100000"),
        ("seeds:", "stop_at_mark: 3\nseeds:", "stop_at_mark needs the task's mark"),
        ("seeds:", "seed:", "Did you mean 'seeds'"),
        ("[0, 1]", "[0, 0]", "lists a value twice"),
        ("[0, 1]", "[]", "seeds must list"),
        ("[0, 1]", "3", "seeds must be a list"),
        ("a2c-count, hyperparams: {ent_coef: 0.01}", "a2c, grid: {intrinsic_coef: [1]}", "has no intrinsic_reward"),
        ("ent_coef: 0.01}", "intrinsic_reward: null}, grid: {intrinsic_coef: [1]}", "has no intrinsic_reward"),
        ("DeepSea-10-v0", "DeepSea-11-v0", "Unknown environment"),
        ("ent_coef", "ent_coeff", "Method 'Stock' on DeepSea-10-v0: Unknown a2c hyperparameter 'ent_coeff'"),
        ("ent_coef", "intrinsic_reward_kwargs.incr", "Did you mean 'increment'"),
        ("algo: a2c, ", "", "needs an algo"),
        ("Stock:", "Ours:", "given twice"),
        ("n_evaluations", "n_timesteps", "not both"),
        ("n_episodes: 20", "n_episodes: 2.5", "whole number"),
        ("conf: paper/dea2c-count", "envs: CartPole-v1", "fixed `episode_length`"),
        (
            "n_evaluations: 4",
            "grid: {" + ", ".join(f"{key}: {list(range(100))}" for key in "abc") + "}",
            "4,000,000 runs",
        ),
    ],
)
def test_a_bad_file_is_refused_before_any_run(old, new, message, tmp_path, capsys):
    assert sweep(tmp_path, SWEEP.replace(old, new)) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "my runs").exists()


def test_a_damaged_result_is_named_counted_as_missing_and_run_again(tmp_path, capsys):
    text = SWEEP.replace("[0, 1]", "[0, 1, 2, 3]")
    assert sweep(tmp_path, text, "--methods", "Ours") == 0
    cut, gone, keyless, _ = sorted(tmp_path.glob("my runs/runs/dea2c*/result.json"))
    cut.write_text(cut.read_text()[:50])
    gone.unlink()
    keyless.write_text(keyless.read_text().replace('"returns"', '"other"'))
    assert results(tmp_path).status.tolist() == ["damaged"] * 3 + ["done"]
    error = capsys.readouterr().err
    assert all(path.parent.name in error for path in (cut, gone, keyless))
    assert sweep(tmp_path, text, "--methods", "Ours") == 0 and results(tmp_path).status.tolist() == ["done"] * 4
    assert len(list(tmp_path.glob("my runs/damaged/*/dea2c/*/DeepSea-10-v0.zip"))) == 3


def test_a_damaged_manifest_is_named_with_a_remedy(tmp_path, capsys):
    (tmp_path / "my runs").mkdir()
    (tmp_path / "my runs/sweep.json").write_text("{")
    assert sweep(tmp_path, SWEEP) == main(["report", "my runs"]) == 1
    assert capsys.readouterr().err.count("Delete it and repeat the sweep") == 2


def test_sigint_to_the_sweep_alone_ends_its_runs_before_it_exits(tmp_path):
    (tmp_path / "my sweep.yml").write_text(SWEEP.replace("n_episodes: 20", "n_episodes: 1e7"))
    process = subprocess.Popen([sys.executable, "-m", "sb3_derl", "sweep", "my sweep.yml", "--out", "my runs"])
    while not list(tmp_path.glob("my runs/partial/*/*/*/*.monitor.csv")) and process.poll() is None:
        time.sleep(0.05)
    (server,) = (child for child in psutil.Process(process.pid).children() if child.children())
    runs = server.children()
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130 and runs and not any(run.is_running() for run in runs)


MARKED = """\
envs:
  DeepSea-10-v0: {n_timesteps: 200, random: -1, mark: 3}
  field/CliffWalking-v0: {n_timesteps: 400, hyperparams: {n_steps: 7}}
methods: {Ours: {algo: dea2c}, Stock: {algo: a2c}}
conf: false
n_evaluations: 1
n_eval_episodes: 1
n_final_episodes: 2
"""


def test_a_sweep_can_be_cut_down_and_its_report_covers_every_cut(tmp_path, capsys):
    assert sweep(tmp_path, MARKED, "--envs", "deepsea-10", "--methods", "ours", "--seeds", "7", "--budget", "0.4") == 0
    assert sweep(tmp_path, MARKED, "--envs", "CliffWalking", "--methods", "Stock", "--budget", "0.4") == 0
    table = results(tmp_path).set_index("method")
    assert table[["seed", "timesteps"]].T.to_dict("list") == {"Stock": [0, 161], "Ours": [7, 96]}
    assert table.score["Ours"] == pytest.approx((table.final_return["Ours"] + 1) / 4) and pd.isna(table.score["Stock"])
    assert {"scores.png", "profiles.png"} <= {path.name for path in tmp_path.glob("my runs/report/*")}
    assert sweep(tmp_path, MARKED, "--methods", "Our") == 1 and "Did you mean 'Ours'" in capsys.readouterr().err


def test_a_file_extends_another_and_recorded_runs_are_not_done_again(tmp_path, capsys):
    assert sweep(tmp_path, MARKED, "--envs", "DeepSea-10", "--methods", "Stock") == 0
    recorded = results(tmp_path)
    (tmp_path / "mine.yml").write_text(
        "extends: my sweep.yml\nrecorded: my runs/report/summary.json\nenvs: [DeepSea-10-v0]\n"
        "methods: {Mine: {algo: a2c, hyperparams: {ent_coef: 0.1}}}"
    )
    assert main(["sweep", "mine.yml", "--out", "mine", "--methods", "Mine", "--device", "cpu"]) == 0
    assert main(["report", "mine"]) == 0 and len(list(tmp_path.glob("mine/runs/*"))) == 1
    table = pd.read_csv("mine/report/results.csv")
    assert table.method.tolist() == ["Stock", "Mine"] and table.score[0] == recorded.score[0]
    assert main(["sweep", "mine.yml", "--out", "mine", "--dry-run"]) == 0
    assert "3 runs: 2 done, 1 to do" in capsys.readouterr().out


def test_two_sweeps_cannot_share_a_folder(tmp_path, capsys):
    with FileLock(tmp_path / "my runs/.lock"):
        assert sweep(tmp_path, SWEEP) == 1
    assert "Another process" in capsys.readouterr().err


RAY = """
import sys
from ray._private.node import Node
from ray.cluster_utils import Cluster
from sb3_derl.cli import main
Node.start_api_server = lambda *_, **__: None  # it asks cloud metadata addresses where it is, even with statistics off
node = {"node_ip_address": "127.0.0.1", "object_store_memory": 80 * 2**20}
cluster = Cluster(initialize_head=True, head_node_args={**node, "num_cpus": 0, "include_dashboard": False})
try:
    cluster.add_node(num_cpus=1, **node)
    status = main(["sweep", "my sweep.yml", "--out", "my runs", "--ray-address", cluster.address])
finally:
    cluster.shutdown()
sys.exit(status)
"""


def test_a_ray_cluster_of_two_nodes_gives_the_local_results(tmp_path):
    """The head has no CPU, so every run has to go to the other node and send its files back."""
    text = SWEEP.replace("[0, 1]", "[0]")
    assert sweep(tmp_path, text) == 0
    (tmp_path / "my runs").rename(tmp_path / "local")
    loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0"}
    loopback |= {"http_proxy": "http://127.0.0.1:9", "https_proxy": "http://127.0.0.1:9", "no_proxy": "127.0.0.1"}
    subprocess.run(
        [sys.executable, "-c", RAY], env={**os.environ, **loopback, "HOME": str(tmp_path)}, check=True, timeout=200
    )
    assert len(finished(tmp_path)) == 2
    for name in finished(tmp_path):
        local, remote = (
            json.loads((tmp_path / out / "runs" / name / "result.json").read_text()) for out in ("local", "my runs")
        )
        assert (remote["returns"], remote["curves"]) == (local["returns"], local["curves"])
        assert list(tmp_path.glob(f"my runs/runs/{name}/*/*/DeepSea-10-v0.zip"))


def test_a_run_stops_once_enough_evaluations_in_a_row_are_at_the_mark(tmp_path):
    """Every return on DeepSea lies between -0.01 and 0.99."""
    text = """\
envs: {DeepSea-10-v0: {random: -2, mark: -1}, DeepSea-14-v0: {random: 0, mark: 2}}
methods: {Stock: {algo: a2c, conf: paper/a2c-count}}
n_timesteps: 400
n_evaluations: 5
stop_at_mark: 3
"""
    assert sweep(tmp_path, text, "--jobs", "2") == 0
    runs = results(tmp_path)
    assert runs.timesteps.tolist() == [240, 400] and runs.has_reached_mark.tolist() == [True, False]
    row = "| Stock | {:.1f} | &gt; {:.1f} |".format(*runs.cpu_seconds)
    assert row in (tmp_path / "my runs/report/results.md").read_text()
