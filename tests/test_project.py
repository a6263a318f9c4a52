"""The project's own rules: import directions, the docs' examples, and the scripts under examples/."""

import ast
import graphlib
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_derl import diagnose
from sb3_derl.cli import main
from tests.helpers import ROOT

pytestmark = pytest.mark.usefixtures("in_tmp_path", "brief_cloning")
ORDER = "common, data, saving, states, rewards, learning, exploration, diagnostics, sb3_compat, plugins algorithms, zoo"
ORDER += ", experiments, cli"
LAYERS = {name: rank for rank, names in enumerate(ORDER.split(", ")) for name in names.split()}
SOURCES = sorted((ROOT / "sb3_derl").glob("*/**/*.py"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]


def test_no_imports_run_in_a_circle():
    names = {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in SOURCES}
    graph = {name: {used for used in imports(path) if used in names} for name, path in names.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_no_code_reaches_into_another_objects_private_names():
    """SB3 offers a callback no other way to these few."""
    of_stock_models = {"_last_obs", "_total_timesteps", "_preprocess_schedules", "_setup_model", "_process_sequence"}
    of_stock_models |= {"_episode_num", "_n_updates", "_update_info_buffer", "_get_constructor_parameters"}
    of_stock_models |= {"_current_progress_remaining", "_update_current_progress_remaining"}
    of_named_tuples = {"_replace", "_asdict", "_fields"}  # public, in spite of their names
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr) and node.attr not in of_named_tuples:
                is_excused = (
                    path.parent.name in ("plugins", "zoo", "learning", "networks", "algorithms", "sb3_compat")
                    and node.attr in of_stock_models
                )
                assert ast.unparse(node.value) in ("self", "cls", "super()", "os", "th") or is_excused, (
                    f"{path}:{node.lineno}"
                )


def test_imports_run_one_way():
    for path in SOURCES:
        own = path.relative_to(ROOT).parts[1]
        for used in {name.split(".")[1] for name in imports(path) if name.startswith("sb3_derl.")}:
            assert used == own or LAYERS[used] < LAYERS[own], f"{path} imports {used}"
    for path in (ROOT / "envs").rglob("*.py"):
        assert not {name.split(".")[0] for name in imports(path)} & {"sb3_derl", "torch", "stable_baselines3"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.name != "tutorial.md"],
    ids=lambda page: page.name,
)
def test_the_python_in_the_docs_runs(page, monkeypatch):
    """Each page is one program. Training is cut to its first rollout. The tutorial runs whole, below."""
    set_up, trained = BaseAlgorithm._setup_learn, []

    def briefly(model, total_timesteps, *args, **kwargs):
        trained.append(model)
        return set_up(model, min(total_timesteps, 8), *args, **kwargs)

    monkeypatch.setattr(BaseAlgorithm, "_setup_learn", briefly)
    monkeypatch.setenv("MINARI_DATASETS_PATH", os.getcwd())
    exec("\n".join(blocks(page, "python")), {"__name__": "docs"})
    assert trained and all(model.num_timesteps for model in trained)


def test_the_tutorial_goes_from_a_flat_line_to_solved(unchecked_distributions):
    names = {"__name__": "docs"}
    exec("\n".join(blocks(ROOT / "docs/tutorial.md", "python")), names)
    assert [diagnose(names[name]).verdict for name in ("stock", "model")] == ["never_found", "healthy"]
    assert names["mean_return"] == 1


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")], ids=lambda page: page.name)
def test_the_yaml_in_the_docs_runs(page):
    """A block's first line is a comment with the command that uses it."""
    for block in blocks(page, "yaml"):
        _, _, *argv = shlex.split(block.splitlines()[0])
        Path(next(word for word in argv if word.endswith(".yml"))).write_text(block)
        assert main([*argv, *(["--dry-run"] if argv[0] == "sweep" else ["-n", "8"])]) == 0


def without_code(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", without_code(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", without_code(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_demo(example):
    assert "Return reached: 0.99" in example("demo.py", "60000")


def test_adding_a_bonus_to_a_script(example, unchecked_distributions):
    assert "Final return: 1.00" in example("add_a_bonus.py")


def test_adding_an_exploiter(example):
    assert "Final return: 0.99" in example("reinforce.py")


def test_training_interrupting_resuming_and_replaying():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["bash", ROOT / "examples/train_and_resume.sh"]
    result = subprocess.run(command, env={**os.environ, "PATH": path}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Interrupted" in result.stdout and "Mean reward: 0.99" in result.stdout


def test_comparing_methods():
    assert main(["sweep", str(ROOT / "examples/compare.yml"), "--out", "compare", "--jobs", "2"]) == 0
    assert main(["report", "compare"]) == 0
    runs = pd.read_csv("compare/report/results.csv").groupby("method")
    assert runs.solved.all()["DeA2C"] and runs.average_return.mean().idxmax() == "DeA2C"


def test_the_tables_of_results_are_those_of_the_runs():
    script = runpy.run_path(str(ROOT / "benchmarks/figures.py"))
    tables, page = list(script["tables"]()), (ROOT / "docs/results.md").read_text()
    assert tables and all(table in page for table in tables)
    assert [len(panel.get_yticks()) for panel in script["field"]().axes] == [11, 6, 10]
