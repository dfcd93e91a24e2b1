"""Block-sparse matrices and their products."""
