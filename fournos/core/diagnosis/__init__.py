"""Reads the logs of a crashed gang, to find what failed first."""
