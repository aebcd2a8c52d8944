"""The Python package beside NumPy and pytblis: the cost of a call, and CCSD in PySCF."""
