"""Whether pods fit a cluster's nodes, and which waiting jobs are let in when they do."""
