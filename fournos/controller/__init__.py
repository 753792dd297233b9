"""Fournos's input and output: it feeds `decide` and carries out what it returns. Start at `reconciler.py`."""
