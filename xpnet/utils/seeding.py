"""Seeding everything that a script may draw from."""

import random
import sys

import numpy as np

from xpnet.random import seed as seed_xpnet


def set_random_seed(seed: int) -> None:
    """Seed xpnet, and the shared generators of Python, NumPy and TensorFlow, if that is imported.

    Args:
        seed: A whole number, as for `xpnet.seed`.
    """
    seed_xpnet(seed)
    random.seed(int(seed))
    np.random.seed(seed % 2**32)
    if "tensorflow" in sys.modules:  # It shuffles a tf.data.Dataset.
        sys.modules["tensorflow"].random.set_seed(int(seed))
