"""The aggregated API, through which users who cannot reach the clusters get logs, sessions, uploads and reviews."""
