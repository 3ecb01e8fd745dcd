"""The double buffers, on streams that do their work as late, or as early, as allowed."""

import numpy as np
import pytest

from numerics import require, sample


@pytest.mark.parametrize("early_copies", [False, True])
@pytest.mark.parametrize("steps", [1, 4, 5, 23])
def test_each_step_sees_its_own_batch(computer, cupy, steps, early_copies, monkeypatch):
    streaming, default = require("xpnet.compiler.cuda.streaming"), computer.stream(0)
    monkeypatch.setattr(computer, "runs_early", lambda s: early_copies and s is not default)
    monkeypatch.setattr(streaming, "_CHUNK_BYTES", 4 * 3 * (20 + 8))  # Four steps.
    columns = [np.asfortranarray(sample((40, 5)).astype(">f4")), np.arange(80)[::2]]
    rows, seen = np.random.default_rng(0).integers(40, size=(steps, 3)), []

    for count, staged in streaming.stream_batches(columns, rows):
        assert count <= 4
        seen.append([x[: 3 * count].copy() for x in staged])

    for column, chunks in zip(columns, zip(*seen, strict=True), strict=True):
        np.testing.assert_array_equal(cupy.concatenate(chunks).get(), column[rows.ravel()])
