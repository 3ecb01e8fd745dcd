"""Bringing models in from other tools, and shipping them out."""
