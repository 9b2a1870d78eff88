"""Triton kernels. Importing a module of this package imports Triton, so do it on first use."""
