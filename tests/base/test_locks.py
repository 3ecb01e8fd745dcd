import os
import subprocess
import sys
import threading

import pytest

from xpnet._base.locks import cached_property

SCRIPT = """
import multiprocessing, threading
import numpy as np
import xpnet

inside = threading.Event()

def double(x):
    if x.size == 1:
        inside.set()
        threading.Event().wait()
    return 2 * x

step = xpnet.jit(double, compile=False)
threading.Thread(target=step, args=[np.ones(1)], daemon=True).start()
inside.wait()

def work():
    return step(np.ones(2)).tolist()

with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(work).get(timeout=30) == [2, 2]
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This platform cannot fork.")
def test_a_child_can_call_a_function_that_another_thread_was_tracing():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, timeout=90)


def test_a_property_that_is_being_computed_holds_up_no_other_object():
    started, done = threading.Event(), threading.Event()

    class Waiter:
        @cached_property
        def waited(self):
            first = not started.is_set()
            started.set()
            return first and done.wait(10)

    slow, quick = Waiter(), Waiter()
    thread = threading.Thread(target=lambda: slow.waited)
    thread.start()
    started.wait()
    assert quick.waited is False
    done.set()
    thread.join()
    assert slow.waited is True
