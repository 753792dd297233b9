"""Jobs' output on the hub: how it is read and watched, and what is kept of it when its pods go."""
