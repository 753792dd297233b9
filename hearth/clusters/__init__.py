"""The reconcilers of FournosClusters and their Secrets, and cluster locks."""
