import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_derl import PatchExtractor, PooledExtractor


def test_pooled_features_follow_how_things_lie_to_each_other_and_not_where():
    th.manual_seed(0)
    extractor = PooledExtractor(spaces.Box(0, 255, (1, 20, 20), np.uint8), channels=8, kernel_size=3)
    images = th.ones(3, 1, 20, 20)
    for image, (row, column, to_the_side) in zip(images, [(5, 5, 1), (12, 9, 1), (5, 5, -1)], strict=True):
        image[0, row, column], image[0, row, column + to_the_side] = 0, 0.4
    first, moved, mirrored = extractor(images)
    assert first.shape == (8,) and first.allclose(moved, atol=1e-4) and not first.allclose(mirrored, atol=0.1)


@pytest.mark.parametrize(
    ("height", "width", "patch"),
    [(7, 7, 1), (13, 13, 1), (16, 16, 2), (20, 36, 3), (32, 32, 4), (96, 96, 4), (210, 160, 9), (4, 200, 9)],
)
def test_patches_grow_with_the_picture_and_leave_no_pixel_out(height, width, patch):
    th.manual_seed(0)
    extractor = PatchExtractor(spaces.Box(0, 255, (3, height, width), np.uint8)).eval()
    assert extractor.branches[0].patches.kernel_size == (patch, patch)
    pictures = th.rand(8, 3, height, width, requires_grad=True)
    extractor(pictures).sum().backward()
    assert pictures.grad.abs().sum(dim=(0, 1)).all()
