"""The worker: takes jobs from the service and runs them on this host's GPUs."""
