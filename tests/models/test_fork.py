import os
import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing
import numpy as np
import xpnet

x = np.random.default_rng(0).normal(size=(512, 512)).astype("float32")
model = xpnet.Sequential([xpnet.layers.Dense(512, "relu"), xpnet.layers.Dense(512)])
model.compile("adam", "mse", jit={jit})
model.fit(x, x, batch_size=256, verbose=0)
expected = model.predict(x)

def predict(rows):
    return model.predict(x[:rows])

with multiprocessing.get_context("fork").Pool(1) as pool:
    for found in pool.map_async(predict, [512, 3]).get(timeout=60):
        np.testing.assert_allclose(found, expected[: len(found)], atol=1e-4)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This platform cannot fork.")
@pytest.mark.parametrize("backend", ["numpy-interpreted", "numpy-compiled"], indirect=True)
def test_a_child_forked_after_training_predicts(backend):
    script = SCRIPT.format(jit=backend.jit)
    environment = os.environ | {"XPNET_BACKEND": "numpy", "XPNET_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], check=True, timeout=90, env=environment)
