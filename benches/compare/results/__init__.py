"""Checks the results of fused programs against NumPy's."""
