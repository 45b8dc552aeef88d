"""Servers, doubles and builders that the tests share."""
