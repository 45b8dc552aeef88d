"""The use cases, one module each: load, decide, store."""
