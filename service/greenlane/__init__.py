"""CI for GPU projects, driven from pull-request comments."""
