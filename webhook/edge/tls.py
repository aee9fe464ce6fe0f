"""The serving certificate, which follows its files and outlasts a broken renewal."""

import asyncio
import logging
import ssl
from datetime import UTC, datetime
from pathlib import Path
from typing import Final

from cryptography import x509

POLL_EVERY: Final = 1.0

log = logging.getLogger(__name__)


class Certificate:
    """Raises ValueError if the files are unusable at the start."""

    def __init__(self, certificate: str, key: str, client_ca: str | None = None) -> None:
        self.certificate_file, self.key_file, self.client_ca = certificate, key, client_ca
        # Why the files now on disk are not in use. Empty when they are.
        self.problem = ""
        self.expiry: datetime
        self._contents: list[bytes] = []
        self._current: ssl.SSLContext
        self._load()
        # The listener keeps this one for good. It hands each handshake to the newest.
        self.context = self._current
        self.context.sni_callback = self._choose

    async def follow(self) -> None:
        # The kubelet swaps a link above the files, which a watch on the files would miss.
        while True:
            await asyncio.to_thread(self.refresh)
            await asyncio.sleep(POLL_EVERY)

    def refresh(self) -> None:
        try:
            if self._load():
                log.info("serving a new certificate, which expires at %s", self.expiry)
            self.problem = ""
        except ValueError as error:
            if str(error) != self.problem:
                log.error("keeping the last good certificate: %s", error)
            self.problem = str(error)

    def _load(self) -> bool:
        """False if the files are those in use."""
        files = filter(None, [self.certificate_file, self.key_file, self.client_ca])
        try:
            contents = [Path(file).read_bytes() for file in files]
        except OSError as error:
            raise ValueError(f"cannot read {error.filename}: {error.strerror}") from None
        if contents == self._contents:
            return False
        context, expiry = self._make_context(), self._expiry_of(contents[0])
        self._current, self.expiry, self._contents = context, expiry, contents
        return True

    def _make_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # Given no password at all, OpenSSL would ask the terminal for one.
            context.load_cert_chain(self.certificate_file, self.key_file, password="")
        except OSError as error:
            files = f"{self.certificate_file} and {self.key_file}"
            raise ValueError(f"{files} are not a certificate and its key: {error}") from None
        if self.client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                context.load_verify_locations(self.client_ca)
            except OSError as error:
                raise ValueError(f"{self.client_ca} holds no authority: {error}") from None
        return context

    def _expiry_of(self, pem: bytes) -> datetime:
        leaf = x509.load_pem_x509_certificates(pem)[0]
        start, end = leaf.not_valid_before_utc, leaf.not_valid_after_utc
        if not start <= datetime.now(UTC) < end:
            raise ValueError(f"{self.certificate_file} is valid only from {start} to {end}")
        return end

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self._current
