"""Jobs' output on the hub: the aggregated API that serves it, and what is kept of it when its pods go."""
