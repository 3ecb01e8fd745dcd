import itertools

import numpy as np
import pytest

from xpnet.compiler.kernels import Buffer
from xpnet.compiler.memory import plan_memory

FLOAT = np.dtype("float32")


def test_a_chain_needs_room_for_two_links():
    buffers = [Buffer(1024, FLOAT) for _ in range(20)]
    assert plan_memory(itertools.pairwise(buffers), 64).nbytes == 2 * 4096


@pytest.mark.parametrize("seed", range(5))
def test_buffers_alive_together_never_overlap(seed):
    rng = np.random.default_rng(seed)
    lives = {
        Buffer(int(rng.integers(1, 999)), FLOAT): sorted(rng.integers(0, 40, 2)) for _ in range(60)
    }
    arena = plan_memory([[b for b, life in lives.items() if t in life] for t in range(40)], 64)
    for a, b in itertools.permutations(lives, 2):
        start = arena.offsets[a]
        assert start % 64 == 0 and start + a.nbytes <= arena.nbytes
        if lives[a][0] <= lives[b][0] <= lives[a][1]:
            assert start + a.nbytes <= arena.offsets[b] or arena.offsets[b] + b.nbytes <= start


def test_freed_neighbours_make_one_gap_and_the_lowest_gap_is_taken():
    left, middle, right, kept, small = (Buffer(16, FLOAT) for _ in range(5))
    large = Buffer(48, FLOAT)
    steps = [[left, middle, right, kept], [middle], [large], [small, kept]]
    arena = plan_memory(steps, 64)
    assert (arena.offsets[large], arena.offsets[small], arena.nbytes) == (0, 0, 256)
