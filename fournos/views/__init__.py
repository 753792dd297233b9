"""What people are shown of jobs and clusters. Pure, so that the CLI, the demo and the gauges all say the same."""
