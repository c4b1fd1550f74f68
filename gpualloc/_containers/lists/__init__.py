"""Lists: `work` is what they do, `reference` what kernels see, and `header` what the host reads."""
