import pytest
import tiny_models as tiny
from click.testing import CliRunner

from aqstore.cli import main


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tiny.saved(tmp_path_factory.mktemp("models") / "tiny-llama")


@pytest.fixture
def command():
    """Runs the command line, which must end with this `code`."""

    def run(*arguments, code=0):
        result = CliRunner().invoke(main, map(str, arguments), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return run
