"""xpnet beside PyTorch and JAX. Run `python -m ci.benchmarks --help` in the repository's root."""
