"""scripts/gpu-suite: the harness, and the claims that it checks."""
