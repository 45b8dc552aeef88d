"""The pages. They are drawn on the server, and work without scripts but for live updates and folding."""
