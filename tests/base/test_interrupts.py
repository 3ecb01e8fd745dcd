import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import xpnet
from xpnet._base.interrupts import uninterrupted


def test_ctrl_c_between_two_updates_waits_for_both():
    class Interrupting(xpnet.Variable):
        def store(self, array):
            super().store(array)
            signal.raise_signal(signal.SIGINT)

    pair = [Interrupting(0), xpnet.Variable(0)]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            xpnet.jit(lambda: [each.assign(1) for each in pair], compile=False)()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert [each.numpy() for each in pair] == [1, 1]


def test_other_threads_may_use_it():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(uninterrupted()(lambda: "ran")).result() == "ran"
