"""Driving optimizers and callbacks by hand."""

import xpnet


def stepper(backend, optimizer, initial):
    """Return a weight, and a function that applies one gradient to it."""
    weight = xpnet.Variable(initial, backend=backend.backend)
    step = backend.prepare(lambda gradient: optimizer.apply_gradients([(gradient, weight)]))
    return weight, lambda gradient: step(backend.float32(gradient))


def scripted(values, name="score"):
    """A callback that logs one of `values` in each epoch."""
    return xpnet.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: logs.update({name: values[epoch]})
    )
