"""Checks a webhook's signature, and reads its payload into an event."""

import hmac
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from urllib.parse import unquote_to_bytes

from pydantic_core import from_json

from greenlane.forge.events import Commented, Event, MergeGroup, PullChanged, Pushed, RerunPressed

MAX_PAYLOAD_BYTES = 25 * 2**20
MAX_GUID_CHARS = 64

_SHA = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PULL_CHANGES: dict[str, Literal["opened", "pushed", "edited", "closed"]] = {
    "opened": "opened",
    "reopened": "opened",
    "ready_for_review": "opened",
    "synchronize": "pushed",
    "synchronized": "pushed",
    "edited": "edited",
    "converted_to_draft": "edited",
    "labeled": "edited",
    "unlabeled": "edited",
    "label_updated": "edited",
    "label_cleared": "edited",
    "closed": "closed",
}


class BadSignature(Exception):
    pass


class BadPayload(Exception):
    pass


@dataclass(frozen=True)
class Delivery:
    guid: str
    event: Event | None
    """None for what we do not act on."""


def receive(
    forge: Literal["github", "gitea"], secret: str, headers: Mapping[str, str], body: bytes
) -> Delivery:
    """`headers` has lower-case keys."""
    if len(body) > MAX_PAYLOAD_BYTES:
        raise BadPayload(f"The payload is larger than the limit of {MAX_PAYLOAD_BYTES:,} bytes.")
    # GitHub signs a form as it is sent, and Gitea signs the JSON inside it.
    _verify(secret, headers, body if forge == "github" else _unwrap(body))
    guid = headers.get(f"x-{forge}-delivery") or headers.get("x-github-delivery", "")
    name = headers.get(f"x-{forge}-event") or headers.get("x-github-event")
    if not name or not 0 < len(guid) <= MAX_GUID_CHARS:
        raise BadPayload(
            f"A delivery needs an event header, and an id of at most {MAX_GUID_CHARS} characters."
        )
    if name not in _READERS:
        return Delivery(guid, None)
    try:
        payload = from_json(_unwrap(body))
    except ValueError as error:
        raise BadPayload(f"The payload is not JSON: {error}") from None
    try:
        return Delivery(guid, _READERS[name](payload))
    except KeyError as error:
        raise BadPayload(f"The {name} payload has no {error}.") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise BadPayload(f"The {name} payload is malformed: {str(error)[:300]}") from None


def epoch(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def text(value: str | None) -> str:
    """PostgreSQL cannot store a NUL."""
    return (value or "").replace("\0", "\ufffd")


def commented(repo: str, pull: int, comment: Any) -> Commented:
    return Commented(
        repo=repo,
        pull=pull,
        id=comment["id"],
        author=comment["user"]["login"],
        body=text(comment["body"]),
        created_at=epoch(comment["created_at"]),
    )


def _verify(secret: str, headers: Mapping[str, str], signed: bytes) -> None:
    given = headers.get("x-hub-signature-256", "").removeprefix("sha256=") or headers.get("x-gitea-signature")
    if not given or not secret:
        raise BadSignature(
            "The delivery is not signed. Give the webhook the same secret as `webhook_secret`."
        )
    expected = hmac.digest(secret.encode(), signed, "sha256").hex()
    if not hmac.compare_digest(given.encode(errors="replace"), expected.encode()):
        raise BadSignature("The signature is wrong. The webhook's secret must equal `webhook_secret`.")


def _unwrap(body: bytes) -> bytes:
    if body.startswith(b"payload="):
        return unquote_to_bytes(body.removeprefix(b"payload=").replace(b"+", b" "))
    return body


def _sha(value: str) -> str:
    if not _SHA.fullmatch(value):
        raise ValueError(f"{value!r} is not a commit")
    return value


def _origin(payload: Any) -> dict[str, Any]:
    return {"repo": payload["repository"]["full_name"], "author": payload["sender"]["login"]}


def _comment(payload: Any) -> Event | None:
    # Anyone with write access can edit another person's comment, so an edit is never a command.
    if payload["action"] != "created" or not payload["issue"].get("pull_request"):
        return None
    return commented(payload["repository"]["full_name"], payload["issue"]["number"], payload["comment"])


def _pull(payload: Any) -> Event | None:
    change = _PULL_CHANGES.get(payload["action"])
    if change is None:
        return None
    pull = payload["pull_request"]
    return PullChanged(
        repo=payload["repository"]["full_name"],
        pull=pull["number"],
        change=change,
        head_sha=_sha(pull["head"]["sha"]),
    )


def _push(payload: Any) -> Event | None:
    if not payload["ref"].startswith("refs/heads/") or not payload["after"].strip("0"):
        return None
    message = text((payload.get("head_commit") or {}).get("message"))
    return Pushed(
        **_origin(payload),
        branch=payload["ref"].removeprefix("refs/heads/"),
        sha=_sha(payload["after"]),
        title=message.partition("\n")[0].strip(),
    )


def _check_run(payload: Any) -> Event | None:
    if payload["action"] not in ("rerequested", "requested_action"):
        return None
    run = payload["check_run"]
    return RerunPressed(**_origin(payload), sha=_sha(run["head_sha"]), external_id=run["external_id"] or None)


def _check_suite(payload: Any) -> Event | None:
    if payload["action"] != "rerequested":
        return None
    return RerunPressed(**_origin(payload), sha=_sha(payload["check_suite"]["head_sha"]), external_id=None)


def _merge_group(payload: Any) -> Event | None:
    if payload["action"] not in ("checks_requested", "destroyed"):
        return None
    group = payload["merge_group"]
    return MergeGroup(
        **_origin(payload),
        sha=_sha(group["head_sha"]),
        ref=group["head_ref"],
        base_sha=_sha(group["base_sha"]),
        base_branch=group["base_ref"].removeprefix("refs/heads/"),
        destroyed=payload["action"] == "destroyed",
    )


_READERS: dict[str, Callable[[Any], Event | None]] = {
    "issue_comment": _comment,
    "pull_request": _pull,
    "push": _push,
    "check_run": _check_run,
    "check_suite": _check_suite,
    "merge_group": _merge_group,
}
