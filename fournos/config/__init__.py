"""What the daemon and the commands read from the environment, and what must be true of the hub."""
