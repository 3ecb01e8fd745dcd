"""The training step, the epoch loop, and running a model over many rows."""
