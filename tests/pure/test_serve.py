import pytest
from click.testing import CliRunner

from webhook.commands.certificates import make_authority, make_leaf
from webhook.commands.cli import main


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--audit-log=/no/such/folder/audit.jsonl", "cannot write --audit-log"),
        ("--reclaim-deadline=5", "is not a duration"),
        ("--trusted-callers=10.0.0.0/99", "10.0.0.0/99"),
    ],
)
def test_a_bad_flag_stops_the_server_before_it_starts(tmp_path, flag, cause):
    pair = make_leaf(make_authority("test"), ["localhost"])
    (tmp_path / "pair.pem").write_bytes(pair.certificate + pair.key)
    files = [f"--tls-{each}={tmp_path / 'pair.pem'}" for each in ("cert", "key")]
    result = CliRunner().invoke(main, ["serve", *files, flag])
    assert (result.exit_code, cause in result.output) == (2, True)
