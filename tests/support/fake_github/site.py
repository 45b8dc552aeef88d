"""What lives on the web host rather than the API's: git, LFS, sign-in and the App manifest's page."""

import base64
import gzip
import hashlib
import json
import os
import re
import secrets
import subprocess
from urllib.parse import parse_qsl, urlencode

from support.fake_github.rest import Failure, found
from support.gitrepo import ENVIRONMENT


def serve(request):
    forge, form = request.forge, dict(parse_qsl(request.body.decode("latin-1")))
    if request.route == "/login/oauth/authorize":
        return _authorize(forge, request.query)
    if request.route == "/login/oauth/access_token":
        return _exchange(forge, form, request.headers)
    if re.fullmatch(r"(/organizations/[^/]+)?/settings/apps/new", request.route):
        code, manifest = secrets.token_hex(10), json.loads(form["manifest"])
        forge.manifests[code] = manifest
        return _send_back(manifest["redirect_url"], code, request.query["state"])
    if match := re.fullmatch(r"/([^/]+/[^/]+?)(?:\.git)?/((?:info|git-upload-pack|lfs).*)", request.route):
        return _repository(request, forge.renamed.get(match[1], match[1]), match[2])
    raise Failure(404, "Not Found")


def _send_back(url, code, state):
    return 302, b"", {"Location": f"{url}?{urlencode({'code': code, 'state': state})}"}


def _authorize(forge, query):
    if query["client_id"] != forge.client_id or query["code_challenge_method"] != "S256":
        raise Failure(404, "Not Found")
    code = secrets.token_hex(10)
    forge.grants[code] = forge.signed_in, query
    return _send_back(query["redirect_uri"], code, query["state"])


def _exchange(forge, form, headers):
    login, asked = forge.grants.pop(form["code"], (None, {}))
    challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
    given = (form["client_id"], form["client_secret"], form["redirect_uri"], challenge.decode())
    if given == (
        forge.client_id,
        forge.client_secret,
        asked.get("redirect_uri"),
        asked.get("code_challenge"),
    ):
        answer = {"access_token": f"ghu_{secrets.token_hex(18)}", "token_type": "bearer"}
        forge.user_tokens[answer["access_token"]] = login
    else:
        answer = {"error": "bad_verification_code", "error_description": "The code is incorrect or expired."}
    return 200, answer if headers["Accept"] == "application/json" else urlencode(answer).encode()


def _repository(request, name, rest):
    forge, given = request.forge, request.headers.get("Authorization", "")
    token = base64.b64decode(given.removeprefix("Basic ")).decode().removeprefix("x-access-token:")
    known = token in forge.tokens or token == forge.personal_token
    repo = forge.repos.get(name)
    if not known and (given or repo is None or repo.private):
        raise Failure(401, "Bad credentials", {"WWW-Authenticate": 'Basic realm="GitHub"'})
    if repo is None or (repo.private and token in forge.tokens and not repo.installed):
        raise Failure(404, "Repository not found")
    if status := forge.faults.strikes("error", f"{request.command} {request.route}"):
        raise Failure(status, "Server Error")
    if rest == "info/lfs/objects/batch":
        return 200, {"objects": [_lfs_answer(repo, each) for each in json.loads(request.body)["objects"]]}
    if rest.startswith("lfs/"):
        return 200, found(repo.lfs_objects, rest.removeprefix("lfs/"))
    return _upload_pack(request, repo, advertise=rest == "info/refs")


def _lfs_answer(repo, wanted):
    if wanted["oid"] not in repo.lfs_objects:
        return wanted | {"error": {"code": 404, "message": "Object does not exist on the server"}}
    return wanted | {"actions": {"download": {"href": f"{repo.url}/lfs/{wanted['oid']}"}}}


def _upload_pack(request, repo, advertise):
    zipped = request.headers.get("Content-Encoding") == "gzip"
    done = subprocess.run(
        ["git", "upload-pack", "--stateless-rpc", *["--advertise-refs"] * advertise, repo.bare],
        input=gzip.decompress(request.body) if zipped else request.body,
        env={
            "PATH": os.environ["PATH"],
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            **ENVIRONMENT,
        },
        capture_output=True,
    )
    opening = b"001e# service=git-upload-pack\n0000" if advertise else b""
    kind = "advertisement" if advertise else "result"
    return 200, opening + done.stdout, {"Content-Type": f"application/x-git-upload-pack-{kind}"}
