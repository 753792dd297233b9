"""Who uses which GPUs now, and the GPU-hours that they have used."""
