from datetime import timedelta

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization

from webhook.commands import certificates, serve
from webhook.commands.certificates import Pair, make_authority, make_leaf
from webhook.edge.tls import Certificate

AUTHORITY = make_authority("test")


def leaf(**lifetimes):
    with pytest.MonkeyPatch.context() as patch:
        for name, minutes in lifetimes.items():
            patch.setattr(certificates, name, timedelta(minutes=minutes))
        return make_leaf(AUTHORITY, ["localhost"])


def locked(key):
    return serialization.load_pem_private_key(key, None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"password"),
    )


def write(folder, pair):
    files = folder / "tls.crt", folder / "tls.key"
    for file, content in zip(files, (pair.certificate, pair.key), strict=True):
        file.unlink() if content is None else file.write_bytes(content)
    return map(str, files)


GOOD, NEXT = leaf(LEAF_LIFETIME=60), leaf()
MISMATCH = "not a certificate and its key"
BROKEN = {
    "mismatched": (Pair(NEXT.certificate, GOOD.key), MISMATCH),
    "truncated": (Pair(NEXT.certificate[:200], NEXT.key), MISMATCH),
    "empty": (Pair(b"", b""), MISMATCH),
    "locked": (Pair(NEXT.certificate, locked(NEXT.key)), MISMATCH),
    "expired": (leaf(LEAF_LIFETIME=-1), "valid only from"),
    "early": (leaf(CLOCK_SKEW=-60), "valid only from"),
    "missing": (Pair(NEXT.certificate, None), "tls.key"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_pair_is_logged_once_and_a_good_one_follows_it(tmp_path, caplog, case):
    pair, cause = BROKEN[case]
    certificate = Certificate(*write(tmp_path, GOOD))
    expiry = certificate.expiry
    write(tmp_path, pair)
    certificate.refresh()
    certificate.refresh()
    assert certificate.expiry == expiry
    assert cause in certificate.problem
    assert caplog.text.count("keeping the last good certificate") == 1
    write(tmp_path, NEXT)
    certificate.refresh()
    assert certificate.expiry > expiry
    assert not certificate.problem


@pytest.mark.parametrize(
    ("pair", "option", "cause"),
    [
        (BROKEN["mismatched"][0], "--port=1", MISMATCH),
        (GOOD, f"--client-ca={__file__}", "holds no authority"),
        (GOOD, "--trusted-callers=10.0.0.0/8,everyone", "'everyone'"),
        (GOOD, "--trusted-callers=10.0.0.1/8", "host bits"),
    ],
)
def test_the_server_does_not_start_on_bad_settings(tmp_path, pair, option, cause):
    certificate, key = write(tmp_path, pair)
    arguments = [f"--tls-cert={certificate}", f"--tls-key={key}", f"--kubeconfig={key}", option]
    result = CliRunner().invoke(serve.command, arguments)
    assert result.exit_code == 2
    assert cause in result.stderr
