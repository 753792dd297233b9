"""What a cluster's nodes and GPUs are. Pure."""
