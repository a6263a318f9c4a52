"""Writes a sweep's report: a CSV file, Markdown, figures, and one self-contained page."""

import html
import re
from pathlib import Path

import pandas as pd

from sb3_derl.experiments.draws import draw_tables
from sb3_derl.experiments.figures import MOST_DRAWN, draw
from sb3_derl.experiments.page import Page
from sb3_derl.experiments.results import (
    MANIFEST,
    Results,
    interquartile_means,
    load_results,
    score_tables,
    tables,
    write_summary,
)
from sb3_derl.experiments.run_report import model_report, run_report, runs_in

_NOTE = "Bands and ± are one standard deviation over seeds. A dotted line marks a task's mark or optimum."


def report(folder: Path) -> None:
    if folder.is_file():
        return model_report(folder)
    runs = [] if (folder / MANIFEST).is_file() else runs_in(folder)
    if len(runs) > 1:
        raise ValueError(f"{folder} holds {len(runs)} training runs. Name one of them, such as {runs[-1]}")
    run_report(runs[0]) if runs else _sweep_report(folder)


def _sweep_report(folder: Path) -> None:
    results = load_results(folder)
    out = folder / "report"
    out.mkdir(exist_ok=True)
    results.runs.map(_spreadsheet_text).to_csv(out / "results.csv", index=False)

    done = results.done
    summary = f"{len(done)} of {len(results.runs)} runs are done."
    if done.variant.nunique() > MOST_DRAWN:
        summary += f" Curves and bars show the best {MOST_DRAWN} variants, and the tables show all."
    sections = _missing(results)
    figures: list[tuple[str, Path]] = []
    if len(done):
        write_summary(out / "summary.json", results)
        sections |= draw_tables(results) | score_tables(results) | tables(results)
        means = interquartile_means(done).round(2).astype(object).fillna("needs 2 seeds")
        sections["Normalised average return: interquartile mean and 95% interval"] = means
        figures = list(draw(results, out))

    title = f"Sweep {folder.resolve().name}"
    markdown = [f"# {_escaped(title)}", f"{summary} {_NOTE}"]
    page = Page(title)
    page.paragraph(f"{summary} {_NOTE}")
    for caption, table in sections.items():
        markdown += [f"## {_escaped(caption)}", markdown_table(table)]
        page.table(caption, table)
    for caption, path in figures:
        markdown += [f"## {_escaped(caption)}", f"![{_escaped(caption)}]({path.name})"]
        page.figure(caption, path.read_bytes())
    (out / "results.md").write_text("\n\n".join(markdown) + "\n", encoding="utf-8")
    (out / "index.html").write_text(str(page), encoding="utf-8")
    print(summary, "The report lists the missing ones." * (len(done) < len(results.runs)))
    print(out / "index.html")


def _missing(results: Results) -> dict[str, pd.DataFrame]:
    missing = results.runs[results.runs.status != "done"]
    if missing.empty:
        return {}
    seeds = missing.groupby(["variant", "env", "status"], sort=False).seed.agg(lambda s: ", ".join(map(str, s)))
    caption = "Missing runs. An unfinished one is running, or has its log under partial/"
    return {caption: seeds.rename("seeds").reset_index().set_index("variant")}


def _spreadsheet_text(value: object) -> object:
    """A spreadsheet would run a label such as ``=A1`` as a formula."""
    is_formula = isinstance(value, str) and re.match(r"[=@\t\r]|[-+](?![\d.e-]+$)", value)
    return f"'{value}" if is_formula else value


def _escaped(text: object) -> str:
    plain = html.escape(" ".join(str(text).split()), quote=False)
    return re.sub(r"[\\`*|\[\]~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain)


def markdown_table(table: pd.DataFrame) -> str:
    rows = [["", *table.columns], ["---"] * (len(table.columns) + 1), *table.itertuples()]
    return "\n".join("| " + " | ".join(map(_escaped, row)) + " |" for row in rows)
