"""Fournos beside MultiKueue, on the same control planes. `compare.py` is the part."""
