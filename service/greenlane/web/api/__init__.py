"""The JSON API. The dashboard's pages are drawn from the answers of these same functions."""

PREFIX = "/api/v1"
