"""Folders that outlive a job, by repository and key.

Runs on the base and trusted pull requests each have their own, and the latter starts as a copy of the
former. An untrusted job gets a copy that is thrown away with its workspace.
"""

import subprocess
from contextlib import ExitStack
from pathlib import Path

from greenlane.protocol import Assignment, Cache
from greenlane_worker.errors import JobFault
from greenlane_worker.files import folder_name, inside, remove
from greenlane_worker.home import Home
from greenlane_worker.workspace import Workspace


def provide(cache: Cache, assignment: Assignment, workspace: Workspace, home: Home, held: ExitStack) -> Path:
    base, pull = (
        home.caches / folder_name(f"{scope}\0{assignment.repository}\0{cache.key}")
        for scope in ("base", "pull")
    )
    if not assignment.trusted:
        folder, seeds = workspace.root / f"cache-{folder_name(cache.key)}", [base, pull]
        _create(folder, seeds, home)
    else:
        folder, seeds = (base, []) if assignment.cache_scope == "base" else (pull, [base])
        held.enter_context(home.using(folder))
        with home.lock(folder):
            _create(folder, seeds, home)
    if cache.path:
        _link(workspace.checkout, cache.path, folder)
    return folder


def _create(folder: Path, seeds: list[Path], home: Home) -> None:
    if folder.exists():
        return
    for seed in seeds:
        copy = home.scratch()
        with home.using(copy), home.using(seed):
            if not seed.is_dir() or not any(seed.iterdir()):
                continue
            # A running job may delete files meanwhile, and a cache is of use without them.
            done = subprocess.run(
                ["cp", "-a", "--reflink=auto", seed, copy], capture_output=True, check=False
            )
            if copy.is_dir() and (done.returncode == 0 or not home.shortage()):
                copy.rename(folder)
                return
            remove(copy)
    folder.mkdir()


def _link(checkout: Path, path: str, folder: Path) -> None:
    link = inside(checkout, path, "The cache path")
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(folder)
    except (FileExistsError, NotADirectoryError):
        raise JobFault(
            f"The cache path {path!r} is already in the checkout. Choose one that is not."
        ) from None
    # A `.cache/` line in .gitignore matches no link, and version strings would then say "dirty".
    exclude = checkout / ".git/info/exclude"
    if exclude.is_file() and exclude.resolve() == exclude:
        with exclude.open("a") as file:
            file.write(f"/{link.relative_to(checkout)}\n")
