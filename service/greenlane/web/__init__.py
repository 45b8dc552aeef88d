"""The HTTP face of the service: webhooks, worker API, JSON API and dashboard."""
