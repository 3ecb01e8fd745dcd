"""The graph that tracing records, its gradients, and the interpreter that defines its meaning."""
