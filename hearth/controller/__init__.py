"""Hearth's input and output: probes, discovery, and the reconcilers of clusters, Secrets and quota."""
