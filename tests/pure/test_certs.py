from base64 import b64decode
from ipaddress import ip_address

import pytest
import yaml
from click.testing import CliRunner
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from webhook.commands import certs
from webhook.commands.certificates import make_authority


def run(folder, *arguments):
    return CliRunner().invoke(certs.command, [f"--dir={folder}", *arguments])


def secret_files(result):
    return {name: b64decode(text) for name, text in yaml.safe_load(result.stdout)["data"].items()}


@pytest.mark.parametrize(
    "name", [x509.DNSName("tierguard.guard.svc"), x509.IPAddress(ip_address("::1"))]
)
def test_the_secret_holds_a_pair_that_the_bundle_vouches_for(tmp_path, name):
    files = secret_files(run(tmp_path, "--namespace=guard", "--host=::1"))
    assert files == {n: (tmp_path / n).read_bytes() for n in ("ca.crt", "tls.crt", "tls.key")}
    store = Store(x509.load_pem_x509_certificates(files["ca.crt"]))
    verifier = PolicyBuilder().store(store).build_server_verifier(name)
    assert len(verifier.verify(x509.load_pem_x509_certificate(files["tls.crt"]), [])) == 2


def test_a_second_run_keeps_the_authority_and_leaves_keys_private(tmp_path):
    first = secret_files(run(tmp_path))
    (tmp_path / "tls.key").chmod(0o644)
    second = secret_files(run(tmp_path))
    assert second["ca.crt"] == first["ca.crt"]
    assert second["tls.key"] != first["tls.key"]
    modes = {key.name: key.stat().st_mode & 0o777 for key in tmp_path.glob("*.key")}
    assert modes == {"ca.key": 0o600, "tls.key": 0o600}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda key: key.unlink(), "ca.key"),
        (lambda key: key.write_bytes(make_authority("other").key), "does not belong"),
        (lambda key: key.write_text("junk"), "cannot issue a pair"),
    ],
)
def test_a_damaged_authority_is_reported_and_never_replaced(tmp_path, damage, cause):
    before = secret_files(run(tmp_path))
    damage(tmp_path / "ca.key")
    result = run(tmp_path)
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr
    assert before == {name: (tmp_path / name).read_bytes() for name in before}


@pytest.mark.parametrize("option", ["--namespace=A_B", "--host=https://x", "--host=", "--host=é"])
def test_a_bad_name_is_refused_before_anything_is_written(tmp_path, option):
    result = run(tmp_path, option)
    assert result.exit_code == 2
    assert f"{option.partition('=')[0]} must be" in result.stderr
    assert not list(tmp_path.iterdir())
