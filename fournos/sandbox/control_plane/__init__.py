"""The real programs of a sandbox: how they are installed, started and reached."""
