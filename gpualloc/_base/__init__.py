"""What every layer needs, and nothing of GPUs: errors, sizes, optional imports and HTML tables."""
