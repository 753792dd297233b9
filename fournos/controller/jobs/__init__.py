"""One pass over a job, and the loops beside it. Start at `reconciler.py`."""
