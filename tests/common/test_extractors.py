import numpy as np
import torch as th
from gymnasium import spaces

from sb3_derl import PooledExtractor


def test_pooled_features_follow_how_things_lie_to_each_other_and_not_where():
    th.manual_seed(0)
    extractor = PooledExtractor(spaces.Box(0, 255, (1, 20, 20), np.uint8), channels=8, kernel_size=3)
    images = th.ones(3, 1, 20, 20)
    for image, (row, column, to_the_side) in zip(images, [(5, 5, 1), (12, 9, 1), (5, 5, -1)], strict=True):
        image[0, row, column], image[0, row, column + to_the_side] = 0, 0.4
    first, moved, mirrored = extractor(images)
    assert first.shape == (8,) and first.allclose(moved, atol=1e-4) and not first.allclose(mirrored, atol=0.1)
