"""Finding the GPUs, and watching their health."""
