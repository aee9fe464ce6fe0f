"""Certificates, callers and stalled connections, on real replicas."""

import asyncio
import itertools
import re
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from cryptography import x509

from tests import builders as make
from tests.cluster.connections import Volume, connect, review, review_once, served
from tests.cluster.harness import BARE, cluster_fixture, wait_for
from webhook.cluster.client import Client
from webhook.commands.certificates import Pair, make_authority, make_leaf
from webhook.commands.sandbox.processes import LOOPBACK
from webhook.decisions.view import View
from webhook.edge.callers import Callers
from webhook.model.names import NAMESPACE

TENANT, TRUSTED = "127.0.0.7", "127.0.1.7"
plane = cluster_fixture(**BARE, flags=["--trusted-callers=127.0.1.0/24"])


def test_swapping_the_pair_under_load_fails_no_request(plane, tmp_path, request):
    first, second, third = (make_leaf(plane.plane.authority, [LOOPBACK]) for _ in range(3))
    volume = Volume(tmp_path, first)
    replica = plane.start_replica(*volume.flags)
    request.addfinalizer(replica.kill)
    plane.register(replica.url)
    request.addfinalizer(lambda: plane.register(plane.replica.url))
    done = threading.Event()

    def load(send):
        return {send() for _ in iter(lambda: done.wait(0.002), True)}

    with ThreadPoolExecutor() as pool:
        creates = pool.submit(load, lambda: plane.api.create(make.pod(), dry_run=True).status)
        handshakes = pool.submit(load, lambda: review_once(plane, replica))
        try:
            volume.swap(second)
            wait_for(lambda: served(plane, replica), second.certificate)
            volume.swap(Pair(third.certificate, first.key))
            wait_for(lambda: plane.metric("tierguard_certificate_stale", replica))
            assert served(plane, replica) == second.certificate
            volume.swap(third)
            wait_for(lambda: served(plane, replica), third.certificate)
        finally:
            done.set()
    assert (creates.result(), handshakes.result()) == ({201}, {200})
    expiry = x509.load_pem_x509_certificate(third.certificate).not_valid_after_utc.timestamp()
    assert plane.metric("tierguard_certificate_expiry_timestamp_seconds", replica) == expiry
    wait_for(lambda: plane.metric("tierguard_certificate_stale", replica), 0)


def test_a_client_certificate_is_required_before_and_after_a_renewal(plane, tmp_path, request):
    authority = make_authority("clients")
    (tmp_path / "ca.crt").write_bytes(authority.certificate)
    pairs = [make_leaf(plane.plane.authority, [LOOPBACK]) for _ in range(2)]
    volume = Volume(tmp_path, pairs[0])
    replica = plane.start_replica(*volume.flags, f"--client-ca={tmp_path / 'ca.crt'}")
    request.addfinalizer(replica.kill)
    api_server = make_leaf(authority, ["kube-apiserver"])
    for pair in pairs:
        volume.swap(pair)
        wait_for(lambda: served(plane, replica, identity=api_server), pair.certificate)
        assert review_once(plane, replica, identity=api_server) == 200
        for stranger in (None, pair):
            with pytest.raises((ssl.SSLError, ConnectionError)):
                review_once(plane, replica, identity=stranger)


def run_at(plane, address):
    pod = plane.given(make.pod(nodeName="node"))
    status = {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}
    return plane.api.patch(pod, {"status": status}, "status").check()


def test_a_tenants_pod_cannot_send_a_review_while_it_holds_its_address(plane):
    replica = plane.replica
    plane.given(make.node("node"))
    with connect(plane, replica, TENANT) as early:
        assert review(early) == 200
        run_at(plane, TRUSTED)
        pod = run_at(plane, TENANT)
        wait_for(lambda: review(early), 403)

    before = plane.metric("tierguard_refused_connections_total")
    assert review_once(plane, replica, TENANT, uid="refused") == 403
    assert plane.metric("tierguard_refused_connections_total") == before + 1
    assert f"refused {TENANT}, the address of pod {plane.namespace}/" in plane.logs()[replica.name]
    assert review_once(plane, replica, TRUSTED) == 200
    plane.api.create(make.pod("last")).check()
    wait_for(lambda: plane.audit(name="last"))
    assert not plane.audit(uid="refused")

    plane.api.delete(pod).check()
    wait_for(lambda: review_once(plane, replica, TENANT), 200)


def test_the_servers_account_can_follow_the_api_servers_endpoints(plane, request):
    endpoints = make.manifest(
        *("discovery.k8s.io/v1", "EndpointSlice", "kubernetes"),
        namespace="default",
        addressType="IPv4",
        endpoints=[{"addresses": ["192.0.2.1"]}, {"addresses": ["192.0.2.2"]}],
    )
    plane.given(endpoints)
    request.addfinalizer(lambda: plane.api.delete(endpoints))
    callers = Callers(View())

    async def follow():
        async with await Client.connect(str(plane.replica.kubeconfig)) as client:
            watch = callers.watch_api_servers(client)
            running = asyncio.create_task(watch.run())
            await asyncio.wait_for(watch.synced.wait(), 30)
            running.cancel()

    asyncio.run(follow())
    assert callers.api_servers == {"192.0.2.1", "192.0.2.2"}


def test_an_idle_connection_does_not_keep_a_stopping_replica_from_leaving_cleanly(plane):
    def members():
        return {lease["metadata"]["name"] for lease in plane.api.within(NAMESPACE).list("Lease")}

    before = members()
    replica = plane.start_replica()
    (lease,) = members() - before - {"tierguard-leader"}
    with connect(plane, replica) as idle:
        review(idle)
        assert replica.stop() == 0
    assert lease not in members()


def is_closed(connection):
    connection.setblocking(False)
    try:
        return not connection.recv(1)
    except (BlockingIOError, ssl.SSLWantReadError):
        return False
    except OSError:
        return True


def test_half_sent_requests_are_cut_off_and_hold_nobody_up(plane):
    replica = plane.replica
    head = b"POST /validate HTTP/1.1\r\nHost: localhost\r\n"
    with ExitStack() as stack:
        unused, kept, *halves = (stack.enter_context(connect(plane, replica)) for _ in range(62))
        for connection in (unused, *halves):
            connection.connect()
        for connection in (kept, *halves[:30]):
            review(connection)
        starts = itertools.cycle([b"PO", head + b"X: ", head + b"Content-Length: 99999\r\n\r\n"])
        for connection in halves:
            connection.sock.sendall(next(starts))
        ops = [
            stack.enter_context(socket.create_connection((LOOPBACK, replica.ops_port)))
            for _ in range(2)
        ]
        ops[0].sendall(b"GET /")
        stalled = [connection.sock for connection in halves] + ops
        dripping = [*stalled[:6], *stalled[-5:-1]]

        plane.api.create(make.pod()).check()
        assert replica.ops.answers("/readyz")

        def all_closed():
            for connection in dripping:
                with suppress(OSError):
                    connection.send(b"A")
            return all(map(is_closed, stalled))

        wait_for(all_closed, timeout=60)
        assert (review(unused), review(kept)) == (200, 200)


@pytest.mark.soak
def test_an_idle_connection_outlasts_the_api_servers_90_seconds_and_then_ends(plane):
    replica = plane.replica
    with (
        connect(plane, replica) as unused,
        connect(plane, replica) as used,
        socket.create_connection((LOOPBACK, replica.port)) as without_handshake,
    ):
        unused.connect()
        review(used)
        time.sleep(95)
        assert not any(map(is_closed, [unused.sock, used.sock]))
        wait_for(
            lambda: all(map(is_closed, [unused.sock, used.sock, without_handshake])), timeout=60
        )


@pytest.mark.parametrize(
    ("sent", "statuses"),
    [
        (b"not HTTP\r\n\r\n", [b"400"]),
        (b"GET /validate HTTP/1.0\r\n\r\n", [b"405"]),
        (
            b"GET /a HTTP/1.1\r\n\r\nGET /mutate HTTP/1.1\r\nConnection: close\r\n\r\n",
            [b"404", b"405"],
        ),
        (
            b"POST /validate HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
            b'b\r\n{"request":\r\nc\r\n{"uid":"a"}}\r\n0\r\n\r\n',
            [b"200"],
        ),
    ],
)
def test_requests_are_answered_in_order_however_they_are_framed(plane, sent, statuses):
    with connect(plane, plane.replica) as connection:
        connection.connect()
        connection.sock.sendall(sent)
        replies = connection.sock.makefile("rb").read()
    assert re.findall(rb"HTTP/1.1 (\d+) ", replies) == statuses
