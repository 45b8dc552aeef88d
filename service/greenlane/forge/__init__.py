"""GitHub, Gitea and a local checkout behind one interface, and our git mirror of each repository."""
