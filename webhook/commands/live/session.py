"""Reads a cluster once, and says what is missing when it cannot."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Final, TypeVar

import msgspec

from webhook.cluster.client import ApiError, Client
from webhook.cluster.decoding import decode
from webhook.cluster.leases import LEASE_LIFE, REPLICA_PREFIX, SETTINGS_ANNOTATION, Lease
from webhook.cluster.lists import list_all
from webhook.cluster.paths import path_of, plural
from webhook.commands.terminal.text import Failure, progress
from webhook.decisions.protection import CLOCK_SKEW
from webhook.decisions.settings import Settings
from webhook.decisions.view import RULES, View
from webhook.model.names import NAMESPACE
from webhook.model.objects import ENFORCE, Fields, Resource

Result = TypeVar("Result")
Kind = TypeVar("Kind", bound=Resource)

UNAUTHORIZED, FORBIDDEN, NOT_FOUND = 401, 403, 404
PROGRESS_EVERY: Final = 250
_OURS: Final = {kind.__name__ for kind in RULES}


class _Service(Fields, frozen=True):
    namespace: str = NAMESPACE


class _ClientConfig(Fields, frozen=True):
    service: _Service = _Service()


class _Webhook(Fields, frozen=True):
    client_config: _ClientConfig = _ClientConfig()


class ValidatingWebhookConfiguration(Resource, frozen=True):
    webhooks: tuple[_Webhook, ...] = ()


class Denied(Failure):
    """The user lacks a right."""


class Session:
    def __init__(self, client: Client, namespace: str) -> None:
        self.namespace = namespace
        # What the user should know about the cluster, and about what could not be read of it.
        self.notes: list[str] = []
        self.undefined: list[str] = []
        self._client = client

    async def each(self, kind: type[Kind], namespace: str = "") -> AsyncIterator[Kind]:
        """Raises Denied. One of our kinds that is not defined has no objects."""
        name, count = kind.__name__, 0
        try:
            async for item in list_all(self._client, kind, namespace):
                yield item
                count += 1
                if count % PROGRESS_EVERY == 0:
                    progress(f"read {count:,} {plural(name)}")
        except ApiError as error:
            if error.status == NOT_FOUND and name in _OURS:
                self.undefined.append(name)
            else:
                raise _failure(error, f"list {plural(name)}", namespace) from None

    async def get(self, kind: type[Kind], namespace: str, name: str) -> Kind | None:
        """Raises Denied."""
        try:
            body = await self._client.get(path_of(kind.__name__, namespace, name))
        except ApiError as error:
            raise _failure(error, f"get {plural(kind.__name__)}", namespace) from None
        return None if body is None else await decode(msgspec.json.Decoder(kind), body)

    async def empty_view(self) -> View:
        """With the settings of the server, as far as the user may see them."""
        settings = Settings()
        try:
            hooks = await self.get(ValidatingWebhookConfiguration, "", "tierguard")
            if hooks is None:
                self.notes.append("Tierguard's hooks are not registered, so nothing is enforced")
            first = hooks.webhooks[0] if hooks and hooks.webhooks else _Webhook()
            settings = await self._settings(first.client_config.service.namespace) or settings
        except Denied as denied:
            self.notes.append(f"the server is taken to run with default settings: {denied.message}")
        if settings.max_mode != ENFORCE:
            self.notes.append(f"the server runs with --max-mode {settings.max_mode}")
        view = View(settings)
        view.advance(time.time())
        return view

    async def _settings(self, namespace: str) -> Settings | None:
        fresh = time.time() - LEASE_LIFE - CLOCK_SKEW
        for lease in [each async for each in self.each(Lease, namespace)]:
            metadata, renewed = lease.metadata, lease.spec.renew_time
            if metadata.name.startswith(REPLICA_PREFIX) and renewed and renewed.timestamp() > fresh:
                text = metadata.annotations.get(SETTINGS_ANNOTATION, "{}")
                return msgspec.json.decode(text, type=Settings)
        self.notes.append(f"no replica of Tierguard is running: none holds a Lease in {namespace}")
        return None


def visit(
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    work: Callable[[Session], Awaitable[Result]],
) -> Result:
    """Without a namespace, the session has that of the kubeconfig's context."""

    async def connected() -> Result:
        async with await Client.connect(kubeconfig, context) as client:
            session = Session(client, namespace or client.namespace)
            result = await work(session)
            if session.undefined:
                session.notes.append(
                    f"the cluster does not define {', '.join(session.undefined)}; "
                    "`tierguard manifests | kubectl apply -f -` installs Tierguard"
                )
            return result

    try:
        return asyncio.run(connected())
    except ApiError as error:
        raise Failure(str(error)) from None
    except msgspec.DecodeError as error:
        raise Failure(f"cannot read the API server's answer: {error}") from None
    finally:
        progress()


def _failure(error: ApiError, action: str, namespace: str) -> Failure:
    if error.status == FORBIDDEN:
        where = f"in namespace {namespace}" if namespace else "across the cluster"
        return Denied(f"you need the right to {action} {where}")
    if error.status == UNAUTHORIZED:
        return Failure("the API server does not accept the kubeconfig's credentials; log in again")
    return Failure(f"cannot {action}: {error}")
