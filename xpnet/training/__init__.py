"""The training step, the epoch loop and checkpoints."""
