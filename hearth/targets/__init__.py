"""The connections to the target clusters, and what is watched through them."""
