"""Clients generated from the served document read a refusal, wait, and are served."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from support import HERE, ROOT, Server, run


@pytest.fixture
def project(quickstart: Server, tmp_path: Path) -> Path:
    (tmp_path / "openapi.json").write_bytes(quickstart.get("/openapi.json").body)
    return Path(shutil.copytree(HERE / "clients", tmp_path, dirs_exist_ok=True))


def assert_recovered(printed: str) -> None:
    seen = json.loads(printed)
    assert seen["served"] >= 10
    assert (seen["status"], seen["violated"]) == (429, ["suggest"])
    assert 1 <= seen["waited"] == seen["retry_after"] <= 2
    assert seen["found"] == ["actix", "redis"]


def test_typescript(quickstart: Server, project: Path) -> None:
    shutil.copy(HERE / "package.json", project)
    (project / "node_modules").symlink_to(ROOT / "target/tools/npm/node_modules")
    run("openapi-typescript", "openapi.json", "--output", "schema.ts", cwd=project)
    run("tsc", "--strict", "--module", "nodenext", "client.ts", cwd=project)
    assert_recovered(run("node", "client.js", quickstart.url, cwd=project))


def test_python(quickstart: Server, project: Path) -> None:
    options = ["--path=openapi.json", "--meta=none", "--output-path=generated", "--fail-on-warning"]
    run("openapi-python-client", "generate", *options, cwd=project)
    run("mypy", "--strict", "--follow-imports=silent", "client.py", cwd=project)
    assert_recovered(run(sys.executable, "client.py", quickstart.url, cwd=project))
