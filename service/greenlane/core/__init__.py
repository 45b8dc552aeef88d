"""Decisions, as plain functions over frozen values. No I/O."""
