"""What Kueue's quota should be for each cluster and team, and its only writer."""
