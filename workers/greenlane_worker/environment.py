"""What a job finds in its environment."""

import os
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from greenlane_worker.config import WorkerConfig

# These describe the host's files, so a container keeps its image's instead.
HOST = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|LANG|LANGUAGE|LC_\w+|LD_LIBRARY_PATH|(CUDA|CUDNN|NVIDIA|NCCL)_\w+"
    r"|VIRTUAL_ENV|CONDA_PREFIX|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|GIT_SSL_CAINFO|NODE_EXTRA_CA_CERTS"
    r"|(PIP|UV)_(CERT|CONFIG_FILE|CACHE_DIR|CONSTRAINT|FIND_LINKS)"
)
PORTABLE = re.compile(r"TZ|(?i:(https?|ftp|all|no)_proxy)|(PIP|UV)_\w+")
CREDENTIAL_NAME = re.compile(
    r"(^|_)(\w*TOKEN|\w*SECRETS?|\w*PASSWORD|PASSWD|PASS|PASSPHRASE|CREDENTIALS?|(API|ACCESS)?KEY|AUTH|PAT|COOKIE)(_|$)",
    re.IGNORECASE,
)
# A web address may carry a token in place of the user's name.
URL_PASSWORD = re.compile(r"(?:://[^/\s:@]*:|https?://(?=[^/\s:]+:?@))([^/\s]+?):?@(?![^/\s]*@)")
SHORTEST_MASKED_PASSWORD = 8
# A job that is itself run from pytest must not look like one of its tests or workers.
NEVER = re.compile(r"GREENLANE_\w+|PYTEST_(CURRENT_TEST|VERSION|XDIST_(WORKER\w*|TESTRUNUID))|PWD|OLDPWD|_")
REFERENCE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)


def from_worker(config: WorkerConfig, *, trusted: bool, on_host: bool) -> dict[str, str]:
    """The part of the worker's own environment that a job may see."""

    def passes(name: str, value: str) -> bool:
        if NEVER.fullmatch(name) or value == config.token:
            return False
        if any(fnmatchcase(name, pattern) for pattern in config.pass_env):
            return True
        return is_wanted(name, value) and not CREDENTIAL_NAME.search(name)

    def is_wanted(name: str, value: str) -> bool:
        if HOST.fullmatch(name):
            return on_host
        if PORTABLE.fullmatch(name):
            return trusted or not URL_PASSWORD.search(value)
        return config.inherit_env and on_host and not URL_PASSWORD.search(value)

    return {name: value for name, value in os.environ.copy().items() if passes(name, value)}


def passwords(env: Mapping[str, str]) -> list[str]:
    """Those in the addresses of proxies and package indexes, which are masked like secrets."""
    found = (password for value in env.values() for password in URL_PASSWORD.findall(value))
    return [password for password in found if len(password) >= SHORTEST_MASKED_PASSWORD]


def extended(env: Mapping[str, str], additions: Mapping[str, str]) -> dict[str, str]:
    """Each addition may use `$NAME` or `${NAME}` from what came before it. `$$` is a dollar."""
    result = dict(env)
    for name, value in additions.items():
        result[name] = REFERENCE.sub(
            lambda match: "$" if match[0] == "$$" else result.get(match[1] or match[2], ""), value
        )
    return result
