"""How large a job may be. Real ones have a few kilobytes and are nested about ten deep."""

# spec.env is copied into every container, and counts once for each.
MAX_SPEC_BYTES = 512 * 1024
MAX_DEPTH = 64
# Kubernetes' int32. As seconds it is 68 years, which can be added to any date of ours.
MAX_NUMBER = 2**31 - 1
MAX_SWEEP_JOBS = 1000
