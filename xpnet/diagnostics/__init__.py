"""Looking at a model and at its results. Nothing here changes a weight or uses up a seed."""
