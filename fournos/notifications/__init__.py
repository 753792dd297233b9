"""Tells teams of their jobs' ends, restarts and stalls. `core/notifications.py` decides what is said."""
