"""The three evaluations of the paper, sizes, and alignment error."""
