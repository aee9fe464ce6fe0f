import random
from ipaddress import ip_network

import msgspec
import pytest

from tests import builders as make
from webhook.decisions.view import View
from webhook.edge.callers import Callers
from webhook.model.objects import Node
from webhook.model.pods import Pod

ADDRESS = "10.1.0.7"


def pod(name="a", *, namespace="ml", phase="Running", address=ADDRESS, deleted=False, **spec):
    status = {"phase": phase, "podIPs": [{"ip": address}, {"ip": "fd00::7"}]}
    built = make.pod(name, namespace=namespace, status=status, **{"nodeName": "up"} | spec)
    built["metadata"] |= {"deletionTimestamp": "2999-01-01T00:00:00Z"} if deleted else {}
    return msgspec.convert(built, Pod)


def node(name, address, **fields):
    built = make.node(name, **fields)
    built["status"]["addresses"] = [{"address": address}]
    return msgspec.convert(built, Node)


def seeing(*objects, trusted=(), api_servers=frozenset()):
    view = View()
    callers = Callers(view, [ip_network(each) for each in trusted])
    callers.api_servers = api_servers
    view.load([node("up", "10.0.0.1"), node("down", "10.0.0.2", ready=False), *objects])
    return callers, view


@pytest.mark.parametrize("peer", [ADDRESS, f"::ffff:{ADDRESS}", "fd00:0::7"])
def test_a_tenants_pod_is_known_however_its_address_is_written(peer):
    callers, _ = seeing(pod(), pod("ended", namespace="kube-system", phase="Succeeded"))
    assert callers.tenant_at(peer).name == "a"


@pytest.mark.parametrize(
    ("objects", "settings"),
    [
        ([], {}),
        ([pod(phase="Pending")], {}),
        ([pod(phase="Failed")], {}),
        ([pod(deleted=True)], {}),
        ([pod(nodeName="down")], {}),
        ([pod(nodeName="gone")], {}),
        ([pod(hostNetwork=True)], {}),
        ([pod(namespace="kube-system")], {}),
        ([pod(), pod("agent", namespace="kube-system", phase="Pending")], {}),
        ([pod(), node("third", ADDRESS)], {}),
        ([pod()], {"trusted": ["fd00::/64", "10.1.0.0/24"]}),
        ([pod()], {"api_servers": frozenset([ADDRESS])}),
        ([pod()], {"api_servers": None}),
    ],
)
def test_an_address_that_could_be_the_api_servers_passes(objects, settings):
    callers, _ = seeing(*objects, **settings)
    assert callers.tenant_at(ADDRESS) is None


@pytest.mark.parametrize("seed", range(10))
def test_the_answer_depends_only_on_the_pods_that_exist_now(seed):
    chance, existing = random.Random(seed), {}
    addresses = [f"10.1.0.{number}" for number in range(3)]
    callers, view = seeing()
    for _ in range(100):
        name = chance.choice("abcde")
        if chance.random() < 0.3:
            existing.pop(name, None)
            view.remove(Pod, "ml", name)
        else:
            phase = chance.choice(["Pending", "Running", "Running", "Failed"])
            existing[name] = address, _ = chance.choice(addresses), phase
            view.put(pod(name, phase=phase, address=address))
        for address in addresses:
            phases = {phase for held, phase in existing.values() if held == address} - {"Failed"}
            assert bool(callers.tenant_at(address)) == (phases == {"Running"})
