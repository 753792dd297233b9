"""Every container's whole log in an object store. The leader writes it, and every replica reads it."""
