"""A report's tables for drawn tasks, where each seed is a task of its own."""

import math

import pandas as pd

from sb3_derl.experiments.results import Results, steps_text
from sb3_derl.experiments.scores import share_at_the_mark


def share_solved(scores: pd.Series) -> str:
    """The runs that score 1, and their share with its interval."""
    return f"{(scores >= 1).sum()} of {len(scores)}: {share_at_the_mark({'draws': scores.to_numpy(float)})}"


def _outcome(run: pd.Series) -> str:
    steps = run.get("first_success", math.nan)
    return f"{run.final_return:.2f}" + ("" if math.isnan(steps) else f" ({steps_text(steps)})")


def draw_tables(results: Results) -> dict[str, pd.DataFrame]:
    """Tables of text, by caption, with a column for each variant."""
    if "mark" not in results.done:
        return {}
    tables = {}
    for env, own in results.done.dropna(subset="mark").groupby("env", sort=False):
        parts = own.filter(regex=r"^part\.").dropna(axis=1).rename(columns=lambda name: name.removeprefix("part."))
        groups = {"all": own}
        for part in parts:
            groups |= {f"{part}: {choice}": runs for choice, runs in own.groupby(parts[part])}
        shares = {name: runs.groupby("variant").score.agg(share_solved) for name, runs in groups.items()}
        variants = own.variant.unique()
        caption = f"{env}: draws solved by part, and their share with its 95% interval"
        tables[caption] = pd.DataFrame(shares).T.reindex(columns=variants).fillna("not run")

        outcomes = own.assign(text=own.apply(_outcome, axis=1)).pivot(index="seed", columns="variant", values="text")
        draws = parts.assign(mark=own["mark"]).groupby(own.seed).first()
        caption = f"{env}: each draw's final return, and in brackets the steps to its first success"
        table = pd.concat([outcomes[variants].fillna("not run"), draws], axis=1)
        tables[caption] = table.rename_axis(index=None, columns=None)
    return tables
