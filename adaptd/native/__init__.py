"""What compiled code needs and Numba lacks: pointers, atomics, foreign calls and a safe cache."""
