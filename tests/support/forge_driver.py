"""What people do on a forge, alike on the fake GitHub and on Gitea, so that a test runs on both."""

import hashlib
import itertools
import uuid

from support.gitrepo import GitRepo

ORGANISATION = "acme"
WEBHOOK_SECRET = "the webhook's secret"
ROLES = {"maintainer": "write", "admin": "admin"}
USERS = (*ROLES, "outsider")


class HostedRepo:
    def __init__(self, forge, files):
        self.forge = forge
        self.short_name = f"widget-{uuid.uuid4().hex[:8]}"
        self.name = f"{ORGANISATION}/{self.short_name}"
        self.url = f"{forge.url}/{self.name}.git"
        self.work = GitRepo(forge.folder / "work" / self.short_name)
        self.head = self.work.commit(files, "Start the project")
        """The tip of main."""
        self._branches = (f"change-{number}" for number in itertools.count(1))

    def push(self, files, branch="main", message="Change files"):
        """A new branch starts from main."""
        sha = self.work.branch(branch, "main").commit(files, message)
        self._publish(branch, sha)
        self.head = sha if branch == "main" else self.head
        return sha

    def open_pull(
        self, files, author="maintainer", branch=None, title="Change the widget", body="", fork=None
    ):
        """The outsider's comes from a fork, and so does anyone's with `fork=True`."""
        branch = branch or next(self._branches)
        local = f"pull-{uuid.uuid4().hex[:8]}"
        sha = self.work.branch(local, "main").commit(files, title)
        pull = self._new_pull(author, branch, local, author == "outsider" if fork is None else fork)
        pull.head = sha
        pull._open(title, body)
        return pull

    def lfs(self, content):
        """Stores an LFS object, and returns the pointer file to commit."""
        oid = hashlib.sha256(content).hexdigest()
        self._store_lfs(oid, content)
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"


class HostedPull:
    def __init__(self, repo, author, branch, local, fork):
        self.repo, self.author, self.branch, self.fork = repo, author, branch, fork
        self.head_repo = f"{author}/{repo.short_name}" if fork else repo.name
        self._local = local

    def push(self, files, message="Change files"):
        before, sha = self.head, self.repo.work.branch(self._local).commit(files, message)
        self.head = sha
        self._pushed(before)
        return sha

    def statuses(self):
        """`{context: (state, description)}` on the head."""
        return self.repo.statuses(self.head)
