import pandas as pd
import pytest

from sb3_derl.cli import main
from sb3_derl.experiments.jobs import write_json
from sb3_derl.experiments.results import interquartile_means, load_results, tables


def write_sweep(folder, runs):
    """Each run is (method, env, seed, returns or None, grid point). Only the task "Known" has bounds."""
    listing = []
    for index, (method, env, seed, returns, point) in enumerate(runs):
        listing.append({"name": str(index), "method": method, "env": env, "seed": seed, "point": point})
        if returns:
            bounds = dict(
                zip(("worst_return", "optimal_return"), (-4, 4) if env == "Known" else (None, None), strict=True)
            )
            curves = {"decoupling/kl": [[1, 0.5], [2, 0.25]], "decoupling/importance_weight_mean": [[1, 1.0]]}
            result = {"steps": [1, 2, 3, 4], "returns": returns, "curves": curves, "timesteps": 4, "cpu_seconds": 1}
            write_json(folder / "runs" / str(index) / "result.json", "run result", {**result, **bounds})
    write_json(folder / "sweep.json", "sweep", {"runs": listing})


def test_the_statistics_match_worked_values(tmp_path):
    runs = [("A", "Known", 0, [0, 4, 4, 4]), ("A", "Known", 1, [4, 2, 0, -2])]
    runs += [("A", "Open", 0, [10] * 4), ("A", "Open", 1, [20, 20, 20, 30]), ("B", "Known", 0, None)]
    write_sweep(tmp_path, [(*run, {}) for run in runs])
    results = load_results(tmp_path)
    assert [table.loc["A", "Known"] for table in tables(results).values()] == [
        "2.00 ± 1.00",
        "3.00 ± 1.00",  # the second point of the mean curve, and not the mean of each run's best
        "1.00 (-2.00 to 4.00)",
        "1 of 2",
    ]
    assert all(table.loc["B", "Known"] == "not run" for table in tables(results).values())
    assert results.done.normalized_return.tolist() == [7 / 8, 5 / 8, 0, 12.5 / 20]
    means = interquartile_means(results.done).loc["A"]
    assert (means.iqm, means.low, means.high) == pytest.approx((5 / 8, 5 / 16, 3 / 4))


def test_the_report_is_whole_and_labels_stay_text(tmp_path):
    label = "=_<script>a|b</script> $x^{$"
    write_sweep(tmp_path, [(label, "Known", 0, [1, 2, 3, 4], {"<i>": value}) for value in (0.1, "$")])
    assert main(["report", str(tmp_path)]) == 0
    out = tmp_path / "report"
    names = {"learning_curves", "normalized_returns", "importance_weights", "divergence", "sensitivity_1"}
    assert {path.stem for path in out.glob("*.png")} == names
    page, markdown = (out / "index.html").read_text(), (out / "results.md").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 5
    assert not any(tag in text for tag in ("<script>", "<i>") for text in (page, markdown))
    assert "&lt;script&gt;a|b" in page and r"a\|b" in markdown
    assert pd.read_csv(out / "results.csv").method.tolist() == [f"'{label}"] * 2


def test_a_sweep_with_nothing_done_and_a_folder_that_is_none(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 1
    assert "not a sweep's folder" in capsys.readouterr().err
    write_sweep(tmp_path, [("A", "Known", seed, None, {}) for seed in (3, 5)])
    assert main(["report", str(tmp_path)]) == 0
    assert "| A | Known | not started | 3, 5 |" in (tmp_path / "report/results.md").read_text()
