"""Probes and checks of a cluster, and the verdicts on it and on its nodes."""
