"""The commands that say who uses the fleet."""
