"""Making ONNX files with PyTorch, and running them with ONNX Runtime."""

import warnings

import numpy as np
import onnxruntime
import torch

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype("float32")


def close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5)


def runtime(path, *arrays):
    """Return the file's first output."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings)
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, arrays, strict=True)))[0]


def exported(module, example, folder, dynamo=False, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, (torch.as_tensor(example),), path := folder / "torch.onnx", dynamo=dynamo,
            input_names=["x"], verbose=False, **options,
        )  # fmt: skip
    return path


class Function(torch.nn.Module):
    """A module that computes `function(module, x)`, and has `parts` as attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)
