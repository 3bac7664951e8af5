import pytest
from click.testing import CliRunner

from aqstore.cli import main


@pytest.fixture
def printed():
    """Runs the command line, and gives what it put on stdout."""

    def run(*arguments):
        result = CliRunner().invoke(main, map(str, arguments), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
