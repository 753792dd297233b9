"""Books GPU time, and reports on teams."""
