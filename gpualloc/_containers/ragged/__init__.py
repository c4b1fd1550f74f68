"""`Ragged`: `owner` is the host's side, `reference` what kernels see, and the rest their work."""
