"""A training with a checkpoint, in which the last rank meets with the mishap that is named."""

import os
import pickle
import signal
import sys
import threading

from trainings import data, dense, outcome

import xpnet
from xpnet import callbacks, layers


def train(after_step=lambda step: None, **how):
    """Three epochs of 5 steps."""
    xpnet.seed(0)
    model = dense(layers.BatchNormalization(), layers.Dropout(0.2), metrics=["auc"])
    hook = callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: after_step(model.optimizer.iterations)
    )
    how |= {"epochs": 3, "batch_size": 7, "validation_data": data(9, seed=1), "verbose": 2}
    return outcome(model, model.fit(*data(35), callbacks=hook, **how))


def break_the_sum(*_):
    raise OSError("the network is down")


def strike(mishap, step):
    if (mishap, step) == ("kill", 7):
        os.kill(os.getpid(), signal.SIGKILL)
    if (mishap, step) == ("terminate", 13):
        os.kill(os.getpid(), signal.SIGTERM)
    if (mishap, step) == ("callback", 2):
        raise ValueError("a mistake in a callback")
    if (mishap, step) == ("leave", 2):
        sys.exit(0)
    if (mishap, step) == ("sum", 2):
        xpnet.distributed.world().ranks.all_reduce_into = break_the_sum


if __name__ == "__main__":
    rank, size, _ = xpnet._base.job.place()
    mishap = sys.argv[1] if rank == size - 1 else None
    if mishap == "before MPI":
        raise ValueError("a mistake before MPI")
    if mishap == "exit":
        sys.exit()
    xpnet.distributed.barrier()
    if sys.argv[1] == "interrupt":  # It will probably come during a run of compiled steps.
        model, how = dense(), {"batch_size": 2, "distributed": True, "verbose": 0}
        model.fit(*data(20), **how)
        if mishap:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        model.fit(*data(10_000), epochs=10**6, **how)
    if mishap == "script":
        raise ValueError("a mistake in the script")
    found = train(lambda step: strike(mishap, step), distributed=True, checkpoint="run")
    with open(f"{rank}.pickle", "wb") as file:
        pickle.dump(found, file)
