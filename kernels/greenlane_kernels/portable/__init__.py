"""Triton kernels for any GPU from Ampere on, and for the interpreter."""
