"""`fournos demo`: one failover in a sandbox, told as it happens. Needs the extra `sandbox`."""
