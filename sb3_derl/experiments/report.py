"""Writes a sweep's report: a CSV file, Markdown, figures, and one self-contained page."""

import base64
import html
import re
from pathlib import Path

import pandas as pd

from sb3_derl.experiments.figures import draw
from sb3_derl.experiments.results import Results, interquartile_means, load_results, score_tables, tables, write_summary

_NOTE = "Bands and ± are one standard deviation over seeds. A dotted line marks a task's mark or optimum."
_PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 75rem; margin: 2rem auto; padding: 0 1rem; color: #222; }}
h2 {{ font-size: 1.1rem; margin-top: 2rem; }}
section {{ overflow-x: auto; }}
table {{ border-collapse: collapse; }}
th, td {{ padding: 0.2rem 0.7rem; border-bottom: 1px solid #ddd; white-space: nowrap; text-align: right; }}
tbody th {{ text-align: left; }}
img {{ max-width: 100%; }}
</style>
<h1>{title}</h1>
<p>{summary}</p>
{sections}
</html>
"""


def report(folder: Path) -> None:
    results = load_results(folder)
    out = folder / "report"
    out.mkdir(exist_ok=True)
    results.runs.map(_spreadsheet_text).to_csv(out / "results.csv", index=False)

    done = results.done
    summary = f"{len(done)} of {len(results.runs)} runs are done."
    sections = _missing(results)
    figures: list[tuple[str, Path]] = []
    if len(done):
        write_summary(out / "summary.json", results)
        sections |= score_tables(results) | tables(results)
        means = interquartile_means(done).round(2).astype(object).fillna("needs 2 seeds")
        sections["Normalised average return: interquartile mean and 95% interval"] = means
        figures = list(draw(results, out))

    title = f"Sweep {folder.resolve().name}"
    markdown = [f"# {_escaped(title)}", f"{summary} {_NOTE}"]
    page = []
    for caption, table in sections.items():
        markdown += [f"## {caption}", markdown_table(table)]
        page.append(f"<h2>{caption}</h2><section>{table.to_html(border=0, index_names=False)}</section>")
    for caption, path in figures:
        markdown += [f"## {_escaped(caption)}", f"![{_escaped(caption)}]({path.name})"]
        source = f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"
        page.append(f'<h2>{html.escape(caption)}</h2><img alt="{html.escape(caption)}" src="{source}">')
    (out / "results.md").write_text("\n\n".join(markdown) + "\n", encoding="utf-8")
    text = _PAGE.format(title=html.escape(title), summary=f"{summary} {_NOTE}", sections="\n".join(page))
    (out / "index.html").write_text(text, encoding="utf-8")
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
