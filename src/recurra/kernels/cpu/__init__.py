"""Numba kernels. Importing a module of this package imports Numba, so do it on first use."""
