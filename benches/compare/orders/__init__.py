"""The cost of contraction orders and slices, beside cotengra's."""
