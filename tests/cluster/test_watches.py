import asyncio

import pytest

from tests.builders import pod
from webhook.cluster import watches
from webhook.cluster.client import Client
from webhook.model.pods import Pod


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("expired", [False, True])
def test_a_watch_pages_and_makes_up_for_what_it_missed(bare, monkeypatch, expired):
    monkeypatch.setattr(watches, "PAGE_SIZE", 3)
    for name in "abcdefg":
        bare.api.create(pod(name)).check()
    held = set()

    async def scenario():
        async with await Client.connect(str(bare.kubeconfig)) as client:
            watch = watches.Watch(
                client,
                Pod,
                lambda each: held.add(each.metadata.name),
                lambda _, name, last: held.remove(name),
                bare.namespace,
            )
            running = asyncio.create_task(watch.run())
            await until(watch.synced.is_set)
            assert held == set("abcdefg")
            running.cancel()
            await asyncio.wait([running])
            bare.api.delete("Pod/a").check()
            bare.api.create(pod("h")).check()
            if expired:
                # Older than anything that the API server remembers, so it answers 410.
                watch.position = 1
            running = asyncio.create_task(watch.run())
            await until(lambda: held == set("bcdefgh") and watch.lists == 1 + expired)
            await watch.relist()
            assert (held, watch.lists) == (set("bcdefgh"), 2 + expired)
            running.cancel()

    asyncio.run(scenario())
