"""MNIST and Fashion-MNIST, from their IDX files."""

import gzip
import math
import struct
from pathlib import Path

import numpy as np

from sb3_derl.saving.files import reading

_UNSIGNED_BYTE = 8


def _read(folder: Path, stem: str, rank: int) -> np.ndarray:
    names = [f"{stem}{joint}idx{rank}-ubyte{ending}" for joint in "-." for ending in ("", ".gz")]
    path = next((folder / name for name in names if (folder / name).is_file()), None)
    if path is None:
        raise ValueError(f"{folder} has neither {names[0]} nor {names[1]}")
    with reading(path, "", "IDX array") as file:
        data = gzip.decompress(file.read()) if path.suffix == ".gz" else file.read()
        magic, *shape = struct.unpack_from(f">{1 + rank}I", data)
        values = np.frombuffer(data, np.uint8, offset=4 * (1 + rank))
        if magic != _UNSIGNED_BYTE << 8 | rank or len(values) != math.prod(shape):
            raise ValueError("its header does not match its content")
    return values.reshape(shape)


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """The images and labels of ``"train"`` or ``"t10k"``."""
    images, labels = _read(folder, f"{split}-images", 3), _read(folder, f"{split}-labels", 1)
    if images.shape != (len(labels), 28, 28) or labels.max(initial=0) > 9:
        raise ValueError(f"The {split} files in {folder} must hold 28 x 28 images, each with one label from 0 to 9")
    return images, labels
