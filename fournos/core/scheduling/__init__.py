"""Whether pods fit a cluster's nodes, and which waiting jobs are nominated when they do."""
