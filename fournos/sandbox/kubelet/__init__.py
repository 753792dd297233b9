"""Simulated kubelets. They write the status of nodes and pods, and run nothing."""
