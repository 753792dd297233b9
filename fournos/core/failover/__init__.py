"""Leaving a dead node or cluster, one copy at a time."""
