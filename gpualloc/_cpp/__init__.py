"""The heap's functions for CUDA C++: their code, their header, and linking with them."""
