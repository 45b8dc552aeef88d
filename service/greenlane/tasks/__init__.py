"""Runs ops in the background, on threads or on Celery."""
