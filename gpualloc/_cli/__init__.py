"""The `gpualloc` command."""
