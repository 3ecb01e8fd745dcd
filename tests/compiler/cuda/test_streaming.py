"""The double buffers, on pretend streams that do their work as late, or as early, as allowed."""

import collections
from types import SimpleNamespace

import numpy as np
import pytest

from numerics import require, sample


class Stream:
    def __init__(self, eager):
        self._eager, self._queue, self._done = eager, collections.deque(), 0

    def put(self, work):
        self._queue.append(work)
        if self._eager:
            self.synchronize()

    def _run_to(self, position):
        while self._done < position:
            self._done += 1
            self._queue.popleft()()

    def record(self):
        position = self._done + len(self._queue)
        return SimpleNamespace(synchronize=lambda: self._run_to(position))

    def wait_event(self, event):
        self.put(event.synchronize)

    def synchronize(self):
        self.record().synchronize()


class DeviceArray(np.ndarray):
    def set(self, pinned, stream):
        stream.put(lambda: np.copyto(self, pinned))


@pytest.mark.parametrize("eager_copies", [False, True])
@pytest.mark.parametrize("steps", [1, 4, 5, 23])
def test_each_step_sees_its_own_batch(steps, eager_copies, monkeypatch):
    streaming, compute = require("xpnet.compiler.cuda.streaming"), Stream(eager=False)
    cuda = SimpleNamespace(
        get_current_stream=lambda: compute, Stream=lambda non_blocking: Stream(eager_copies)
    )
    monkeypatch.setattr(streaming, "cupy", SimpleNamespace(cuda=cuda, empty=DeviceArray))
    monkeypatch.setattr(streaming, "cupyx", SimpleNamespace(empty_pinned=np.empty))
    monkeypatch.setattr(streaming, "_CHUNK_BYTES", 4 * 3 * (20 + 8))  # Four steps.
    columns = [np.asfortranarray(sample((40, 5)).astype(">f4")), np.arange(80)[::2]]
    rows, seen = np.random.default_rng(0).integers(40, size=(steps, 3)), []

    for count, staged in streaming.stream_batches(columns, rows):
        assert count <= 4
        compute.put(lambda n=3 * count, xs=staged: seen.append([np.array(x[:n]) for x in xs]))
    compute.synchronize()

    for column, chunks in zip(columns, zip(*seen, strict=True), strict=True):
        np.testing.assert_array_equal(np.concatenate(chunks), column[rows.ravel()])
