"""The parts that a Model owns, and what it does with data: checking, predicting and stepping."""
