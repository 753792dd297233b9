"""Keeps each cluster's capacity current, and reports it."""
