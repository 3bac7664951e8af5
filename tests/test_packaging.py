import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny_models as tiny

ROOT = Path(__file__).parents[1]


def files(package):
    found = (path for path in package.rglob("*") if path.is_file())
    return {path.relative_to(package) for path in found if "__pycache__" not in path.parts}


@pytest.mark.download  # of the build back end
def test_a_wheel_holds_everything_and_runs_outside_the_checkout(tmp_path):
    shutil.copytree(ROOT / "aqstore", "source/aqstore")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "./source"], check=True)
    subprocess.run(
        [*pip, "install", "--no-deps", "--target=site", *Path().glob("*.whl")], check=True
    )
    assert files(Path("site/aqstore")) == files(ROOT / "aqstore")

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout

    assert run("-c", "import aqstore; print(aqstore.__file__)").startswith(bytes(tmp_path))
    run("site/bin/aqstore", "extract", "--model", tiny.saved("tiny"), "--layers", "1")
    assert b"* best" in run("site/bin/aqstore", "probe")
