"""Where bystanders show: as inputs of their own, or blended into other inputs."""

import numpy as np

from sb3_derl.states.statistics import covariance, standardised
from sb3_derl.states.twins import Experiment, Steps

_MOST_INPUTS = 512  # that are tested: those that change most often
_MOST_CATEGORIES = 32
_MOST_COMPONENTS = 192
_MATERIAL = 0.05  # the share of the inputs' variance from which a blend is undone


def judge_inputs(steps: Steps, is_category: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which inputs are shown to be affected, and which to be bystanders. Of the others it is too early to say."""
    columns, sources = _without_categories(steps, is_category)
    changes = (columns.before != columns.after).sum(axis=0)
    tested = np.argsort(-changes)[: min(_MOST_INPUTS, np.count_nonzero(changes > 2))]
    inputs, sources = np.arange(len(is_category)), sources[tested]
    if len(set(sources)) < 2 or not steps.are_enough:  # one input alone is the state, whatever moves it
        return np.isin(inputs, sources) & steps.are_enough, np.zeros_like(is_category)
    verdicts = Experiment(_scaled(columns, tested), limits_changes=True).inputs()
    is_affected, is_bystander = (np.isin(inputs, sources[own]) for own in verdicts)
    return is_affected, is_bystander & ~is_affected


def _without_categories(steps: Steps, is_category: np.ndarray) -> tuple[Steps, np.ndarray]:
    """A category's values have no order, so each of the commonest becomes a column. Returns their inputs too."""
    sources, before, after = (
        [np.flatnonzero(~is_category)],
        [steps.before[:, ~is_category]],
        [steps.after[:, ~is_category]],
    )
    for index in np.flatnonzero(is_category):
        values, counts = np.unique(steps.after[:, index], return_counts=True)
        common = np.argsort(-counts)[:_MOST_CATEGORIES]
        if counts[common].sum() > counts.sum() / 2:
            sources.append(np.full(len(common), index))
            before.append(steps.before[:, [index]] == values[common])
            after.append(steps.after[:, [index]] == values[common])
    return steps._replace(before=np.hstack(before), after=np.hstack(after)), np.concatenate(sources)


def find_blend(steps: Steps, is_mixed: np.ndarray, is_kept: np.ndarray, is_affected: np.ndarray) -> np.ndarray:
    """``[2, inputs, bystanders]``, for :func:`unblended`. It is empty unless they take up much of the inputs kept.

    :param is_mixed: the inputs that may be blends.
    :param is_kept: those that count so far.
    :param is_affected: those that the agent is shown to affect.
    """
    mixed = np.flatnonzero(is_mixed)
    is_kept = is_kept[mixed] if is_kept.any() else np.ones(len(mixed), bool)
    blend = np.zeros((2, len(is_mixed), 0), np.float32)
    if not (2 <= len(mixed) <= _MOST_INPUTS and is_kept.any() and steps.are_enough):
        return blend
    patterns = bystander_patterns(_scaled(steps, mixed), standardised(steps.before[:, is_affected & ~is_mixed]))
    if np.square(patterns[is_kept]).sum(axis=1).mean() > _MATERIAL:
        directions, spreads = patterns / np.linalg.norm(patterns, axis=0), steps.after[:, mixed].std(axis=0)[:, None]
        blend = np.zeros((2, len(is_mixed), directions.shape[1]), np.float32)
        blend[:, mixed] = directions / spreads, directions * spreads
    return blend


def bystander_patterns(steps: Steps, known: np.ndarray) -> np.ndarray:
    """``[inputs, bystanders]``: orthogonal columns, found among the principal components of centred steps."""
    variances, axes = np.linalg.eigh(covariance(steps.after))
    used = np.flatnonzero(variances > 1e-6 * variances[-1])[-_MOST_COMPONENTS:]
    axes, spreads = axes[:, used], np.sqrt(variances[used])
    white = steps._replace(before=steps.before @ (axes / spreads), after=steps.after @ (axes / spreads))
    patterns = Experiment(white, limits_changes=False).directions(steps.after, known)
    directions, sizes, _ = np.linalg.svd(patterns, full_matrices=False)
    # Noise on every pixel, or many sprites, fill more directions than were searched. No few of those stand out.
    floor = 20 * variances[-_MOST_COMPONENTS] if len(variances) > _MOST_COMPONENTS else 0
    return np.asarray((directions * sizes)[:, np.square(sizes) > max(floor, 0.01 * variances.mean())])


def unblended(rows: np.ndarray, blend: np.ndarray) -> np.ndarray:
    """``blend[0]`` reads the bystanders from the rows, and ``blend[1]`` is how they show."""
    return rows - rows @ blend[0] @ blend[1].T if blend.size else rows


def _scaled(steps: Steps, columns: np.ndarray) -> Steps:
    """Those columns, standardised."""
    before, after = (rows[:, columns].astype(np.float64) for rows in (steps.before, steps.after))
    mean, spread = after.mean(axis=0), np.maximum(before.std(axis=0), after.std(axis=0))
    before, after = (((rows - mean) / spread).astype(np.float32) for rows in (before, after))
    return steps._replace(before=before, after=after)
