"""Jobs that arrive with a past: from a backup, or from the openshift-psap operator."""
