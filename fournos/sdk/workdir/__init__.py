"""Packs a user's folder into a workdir. It needs no hub."""
