"""The CPU compiler: a graph's kernels as LLVM code, run by a few threads over one arena."""
