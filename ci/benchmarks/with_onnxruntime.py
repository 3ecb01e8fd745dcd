"""The workloads in ONNX Runtime, exported from PyTorch in the layout that it runs fastest."""

import io
import os
import warnings

import numpy as np
import onnxruntime


def export(workload, x):
    """Return the bytes of an ONNX file, and `x` as that file takes it: channels first."""
    import torch

    from .with_torch import Network, channels_first

    network = Network(workload, channels_last=False)
    network.training = False
    network.weights = [[weight.detach() for weight in layer] for layer in network.weights]
    module = type("Exported", (torch.nn.Module,), {"forward": lambda _, x: network.logits(x)})
    x, file = channels_first(torch.from_numpy(x)).contiguous(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
        torch.onnx.export(module(), (x[:2],), file, dynamo=False, **names)
    return file.getvalue(), x.numpy()


def session_for(file, threads=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or len(os.sched_getaffinity(0))
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return onnxruntime.InferenceSession(file, options)


def predictor(file, batch_size, threads=None):
    """Return a function from rows to the network's outputs."""
    session = session_for(file, threads)
    name, outputs = session.get_inputs()[0].name, [session.get_outputs()[0].name]
    if batch_size == 1:
        return lambda x: session.run(outputs, {name: x})[0]

    def predict(x):
        batches = (x[start : start + batch_size] for start in range(0, len(x), batch_size))
        return np.concatenate([session.run(outputs, {name: batch})[0] for batch in batches])

    return predict
