"""The CUDA compiler: generated kernels and cuBLASLt calls, replayed as one CUDA graph.

`lowering` turns the fuser's kernels into tasks, `schedule` packs tasks into waves, and `plan`
writes each wave's source. None of that needs a GPU. `program` runs a plan on a `device`,
once the `selftest` has passed there.
"""
