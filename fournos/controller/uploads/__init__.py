"""Keeps users' workdirs and Secrets on the hub, for as long as a job names them."""
