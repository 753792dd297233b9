"""When a job runs and how long it is kept: start times, schedules, suspension, retries, sweeps and TTL."""
