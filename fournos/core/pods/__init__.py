"""Pods as data: templates, patches and affinity on the way out, and their status on the way back."""
