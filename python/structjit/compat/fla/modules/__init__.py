"""The modules of FLA that are not linear attention."""
