"""What the service keeps: tables, queries, logs and artifacts."""
