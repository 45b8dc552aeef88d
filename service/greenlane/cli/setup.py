"""`greenlane setup github`: creates the GitHub App, and writes its credentials into the settings."""

import os
import re
import tempfile
import webbrowser
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import tomlkit
import typer
from tomlkit.exceptions import TOMLKitError

from greenlane import settings as settings_file
from greenlane.cli.operator import Config, Home, refuse
from greenlane.cli.setup_page import SetupPage
from greenlane.forge import github_manifest
from greenlane.forge.github import github_api
from greenlane.forge.github_manifest import CreatedApp

WAIT_SECONDS = 3600
MAX_NAME_CHARS = 34

setup = typer.Typer(help="Connect greenlane to a forge.", no_args_is_help=True)


@setup.command()
def github(
    repos: Annotated[list[str], typer.Argument(metavar="OWNER/NAME...", help="The repositories to serve.")],
    url: Annotated[
        str | None, typer.Option(help="Where GitHub reaches the service. By default, `public_url`.")
    ] = None,
    github_url: Annotated[str | None, typer.Option(help="The address of an Enterprise Server.")] = None,
    personal: Annotated[
        bool, typer.Option("--personal", help="The owner is you, not an organisation.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For the page on this machine.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    home: Home = None,
    config: Config = None,
) -> None:
    """Create the GitHub App, with the least permissions, and add it to the settings."""
    path = settings_file.locate(home, config).expanduser().resolve()
    # GitHub shows an App's secrets once, so whatever can go wrong here must do so before it is made.
    document = _read(path)
    section = document.get("github", {})
    owner = _owner(repos)
    url = _address(url or os.environ.get("GREENLANE_PUBLIC_URL") or document.get("public_url"), "--url")
    github_url = _address(github_url or section.get("url") or "https://github.com", "--github-url")
    convert = partial(github_manifest.convert, github_api(github_url, section.get("api_url")))
    form_url = github_manifest.form_url(github_url, None if personal else owner)
    try:
        page = SetupPage(port, form_url, f"greenlane-{owner}"[:MAX_NAME_CHARS], url, convert)
    except OSError as error:
        refuse(f"Port {port} cannot be used: {error.strerror}. Choose another with --port.")
    with page:
        tunnel = f"ssh -L {page.server_port}:127.0.0.1:{page.server_port} THIS-MACHINE"
        typer.echo(f"Open {page.url}\nFrom another machine, first run: {tunnel}")
        if browser and (os.environ.get("DISPLAY") or os.uname().sysname == "Darwin"):
            webbrowser.open(page.url)
        app = page.wait(WAIT_SECONDS)
    if app is None:
        refuse("No App was created within an hour. Nothing was changed.")
    _save(path, document, app, repos, url, github_url)
    typer.echo(
        f"Created the App, and added it to {path}. Next:\n"
        f"  1. Install it on {', '.join(repos)}: {app.install_url}\n"
        "  2. Run `greenlane serve`, then `greenlane doctor`."
    )


def _owner(repos: list[str]) -> str:
    for name in repos:
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", name):
            refuse(f"{name!r} is not a repository's name. Write it as OWNER/NAME.")
    if len({name.partition("/")[0].lower() for name in repos}) > 1:
        refuse("The repositories must have one owner: a private App can be installed only by its own.")
    return repos[0].partition("/")[0]


def _address(value: object, option: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", value):
        refuse(f"{option} needs a whole address, such as https://ci.example.com.")
    return value.rstrip("/")


def _read(path: Path) -> Any:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
        if path.exists() and path.stat().st_size > settings_file.MAX_FILE_BYTES:
            refuse(f"{path} is larger than the limit of {settings_file.MAX_FILE_BYTES:,} bytes.")
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        # What is added after an unended last line would join it.
        document = tomlkit.parse(text.removesuffix("\n") + "\n" if text else "")
    except (OSError, UnicodeDecodeError, TOMLKitError) as error:
        refuse(f"{path} cannot be used: {error}")
    section, repos = document.get("github", {}), document.get("repos", [])
    if not (
        isinstance(section, dict) and isinstance(repos, list) and all(isinstance(r, dict) for r in repos)
    ):
        refuse(f"In {path}, `github` must be a table and `repos` a list of tables.")
    if "app_id" in section:
        refuse(f"{path} already has a GitHub App. To replace it, first remove `app_id` from [github].")
    return document


def _save(path: Path, document: Any, app: CreatedApp, repos: list[str], url: str, github_url: str) -> None:
    key_file = path.with_name(f"github-app-{app.id}.pem")
    _write_private(key_file, app.private_key.encode())
    document["public_url"] = url
    if "github" not in document:
        document["github"] = tomlkit.table()
    document["github"].update(
        url=github_url,
        app_id=app.id,
        private_key_file=str(key_file),
        webhook_secret=app.webhook_secret,
        client_id=app.client_id,
        client_secret=app.client_secret,
    )
    if "repos" not in document:
        document["repos"] = tomlkit.aot()
    for name in repos:
        if name.lower() not in (str(repo.get("name")).lower() for repo in document["repos"]):
            document["repos"].append({"name": name})
    if path.exists():  # It may hold a secret that has just been replaced.
        _write_private(path.with_name(f"{path.name}.before-app-{app.id}"), path.read_bytes())
    _write_private(path, tomlkit.dumps(document).encode())


def _write_private(path: Path, content: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:  # Made with mode 0600.
        draft.write(content)
    Path(draft.name).replace(path)
