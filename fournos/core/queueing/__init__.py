"""From a new job to its admission: validation, its Workload, and why it waits."""
