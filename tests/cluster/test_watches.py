import asyncio
import json

import pytest

from tests.builders import pod
from tests.cluster.harness import BARE, cluster_fixture
from webhook.cluster import lists, watches
from webhook.cluster.client import Client
from webhook.cluster.paths import path_of
from webhook.model.pods import Pod

plain = cluster_fixture(replicas=0, **BARE)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("expired", [False, True])
def test_a_watch_pages_and_makes_up_for_what_it_missed(plain, monkeypatch, expired):
    monkeypatch.setattr(lists, "PAGE_SIZE", 3)
    for name in "abcdefg":
        plain.api.create(pod(name)).check()
    held = set()

    async def scenario():
        async with await Client.connect(str(plain.kubeconfig)) as client:
            watch = watches.Watch(
                client,
                Pod,
                lambda each: held.add(each.metadata.name),
                lambda _, name, last: held.remove(name),
                plain.namespace,
            )
            running = asyncio.create_task(watch.run())
            await until(watch.synced.is_set)
            assert held == set("abcdefg")
            running.cancel()
            await asyncio.wait([running])
            plain.api.delete("Pod/a").check()
            plain.api.create(pod("h")).check()
            if expired:
                # It forgets the events that came before, and answers 410.
                plain.plane.restart_api_server()
            running = asyncio.create_task(watch.run())
            await until(lambda: held == set("bcdefgh") and watch.lists == 1 + expired)
            await watch.relist()
            assert (held, watch.lists) == (set("bcdefgh"), 2 + expired)
            running.cancel()

    asyncio.run(scenario())


def test_a_page_of_large_pods_is_never_held_whole(plain):
    names = [f"large-{index:02}" for index in range(20)]
    for name in names:
        made = pod(name)
        made["spec"]["containers"][0]["args"] = ["x" * 1_000_000]
        plain.api.create(made).check()

    async def listed():
        async with await Client.connect(str(plain.kubeconfig)) as client:
            parts = lists.parts(client, path_of("Pod", plain.namespace))
            return [[json.loads(bytes(each)) for each in part.items] async for part in parts]

    parts = asyncio.run(listed())
    assert [each["metadata"]["name"] for part in parts for each in part] == names
    assert max(map(len, parts)) <= 5
