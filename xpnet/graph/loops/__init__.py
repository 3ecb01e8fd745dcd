"""Loops in a graph: recording a SCAN, its gradient, and moving work out of its body."""
