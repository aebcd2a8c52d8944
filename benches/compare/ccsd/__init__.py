"""The `ccsd` example beside PySCF, and beside the same equations in NumPy."""
