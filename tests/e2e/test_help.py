"""The examples in `--help` can be pasted into a shell."""

import pytest


@pytest.mark.parametrize(
    "command", ["", "summary", "query", "diagnose", "collect", "import", "demo", "serve", "worker", "completions"]
)
def test_a_terminal_of_80_columns_breaks_no_example(cli, command):
    def examples(columns):
        return cli.ok(*command.split(), "--help", env={"COLUMNS": str(columns)}).stdout.split("\nExample")[1]

    assert "gpx_finelog" in examples(80)
    assert examples(80) == examples(100)
