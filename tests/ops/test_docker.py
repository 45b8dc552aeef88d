"""What can be checked of docker/ without an engine."""

import json
import os
import re
import shutil
import subprocess
import tomllib

import pytest

from greenlane import settings
from greenlane.cli import VERBS
from support.parts import ROOT, program


def render(folder, **variables):
    command = [program("docker-compose"), "-f", folder / "compose.yml", "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **variables}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A copy, without any .env of the developer's."""
    folder = tmp_path_factory.mktemp("docker")
    shutil.copy(ROOT / "docker/compose.yml", folder)
    return folder


@pytest.fixture(scope="module")
def services(folder):
    done = render(folder, POSTGRES_PASSWORD="password")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


def test_there_is_no_default_password(folder):
    assert "POSTGRES_PASSWORD" in render(folder).stderr


def test_the_service_takes_the_compose_file_s_settings_and_verbs(services, monkeypatch, tmp_path):
    for name in "migrate", "service", "tasks", "worker":
        assert services[name]["command"][0] in VERBS
    for name, value in services["service"]["environment"].items():
        monkeypatch.setenv(name, value)
    loaded = settings.load(tmp_path, ROOT / "docker/greenlane.example.toml")
    assert loaded.database_url and loaded.broker_url and loaded.has_forge
    for name in "service", "tasks":
        assert services[name]["depends_on"]["migrate"]["condition"] == "service_completed_successfully"


def test_the_worker_can_reach_only_the_service(services):
    worker = services["worker"]
    neighbours = {
        name for name, other in services.items() if other["networks"].keys() & worker["networks"].keys()
    }
    assert neighbours == {"service", "worker"}
    assert set(worker["environment"]) == {"GREENLANE_URL", "GREENLANE_WORKER_TOKEN"}
    assert [volume["source"] for volume in worker["volumes"]] == ["worker"]
    assert [port["host_ip"] for each in services.values() for port in each.get("ports", [])] == ["127.0.0.1"]


@pytest.mark.parametrize("image", ["service", "worker"])
def test_an_image_has_all_the_sources_a_health_check_and_no_root(image):
    text = (ROOT / f"docker/{image}.Dockerfile").read_text()
    last_stage = text.rpartition("\nFROM ")[2]
    assert re.findall(r"^USER (\S+)", last_stage, re.MULTILINE) == ["10001"]
    assert "\nHEALTHCHECK " in last_stage
    copied = {
        path for line in re.findall(r"^COPY ([^-].*) \S+$", text, re.MULTILINE) for path in line.split()
    }
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert copied == {"pyproject.toml", "README.md", "LICENSE", *(path.split("/")[0] for path in packages)}
    assert {f"!{path}" for path in copied} <= set((ROOT / ".dockerignore").read_text().split())
    extras = {extra for named in re.findall(r"/source\[(.*)\]", text) for extra in named.split(",")}
    assert extras <= project["project"]["optional-dependencies"].keys()
