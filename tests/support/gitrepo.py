"""A real git checkout that a test fills with commits."""

import os
import subprocess
from pathlib import Path

ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_AUTHOR_NAME": "maintainer",
    "GIT_AUTHOR_EMAIL": "maintainer@example.com",
    "GIT_COMMITTER_NAME": "maintainer",
    "GIT_COMMITTER_EMAIL": "maintainer@example.com",
}


def git(folder, *args, input=None):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(
        ["git", "-c", "protocol.file.allow=always", "-c", "maintenance.auto=false", *map(str, args)],
        cwd=folder,
        env=inherited | ENVIRONMENT,
        input=input,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, f"git {' '.join(map(str, args))}: {done.stderr}"
    return done.stdout.strip()


class Gitlink(str):
    """As a file's value: a submodule at this commit."""


class GitRepo:
    def __init__(self, path):
        self.path = Path(path)
        if not (self.path / ".git").exists():
            self.path.mkdir(parents=True, exist_ok=True)
            self.git("init", "--quiet", "--initial-branch=main", "--template=")

    def git(self, *args):
        return git(self.path, *args)

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def commit(self, files, message="Change files"):
        """Values are text, bytes, a `Gitlink`, or None to delete. `#!` makes a file executable."""
        for name, content in files.items():
            path = self.path / name
            if content is None:
                path.unlink()
            elif isinstance(content, Gitlink):
                path.mkdir(parents=True, exist_ok=True)
                self.git("update-index", "--add", "--cacheinfo", f"160000,{content},{name}")
            else:
                data = content.encode() if isinstance(content, str) else content
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
                path.chmod(0o755 if data.startswith(b"#!") else 0o644)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.head

    def branch(self, name, start=None):
        """Switches to the branch, making it from `start` (by default HEAD) if it is new."""
        if self.git("branch", "--list", name):
            self.git("switch", "--quiet", name)
        else:
            self.git("switch", "--quiet", "--create", name, *([start] if start else []))
        return self
