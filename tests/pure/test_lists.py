import asyncio
import json
import random

import pytest

from webhook.cluster.client import ApiError
from webhook.cluster.lists import parts_of

# These look like the start of an item, at other depths or inside text.
DECOYS = [
    [{"metadata": {}}, {"metadata": {}}],
    ',{"metadata":{',
    "]}",
    {"a": [[1, {"metadata": {}}]]},
]


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def cut(document, dice):
    async def chunks():
        position = 0
        while position < len(document):
            size = dice.choice([1, 7, 40, 300])
            yield document[position : position + size]
            position += size

    async def collected():
        return [part async for part in parts_of(chunks())]

    return asyncio.run(collected())


@pytest.mark.parametrize("metadata_first", [True, False])
def test_a_page_reads_the_same_wherever_its_chunks_end(metadata_first):
    for seed in range(100):
        dice = random.Random(seed)
        items = [{"metadata": {"name": n}, "spec": dice.choice(DECOYS)} for n in range(seed)]
        fields = [("metadata", {"resourceVersion": "7", "continue": "more"}), ("items", items)]
        parts = cut(compact(dict(fields if metadata_first else fields[::-1])), dice)
        assert [json.loads(bytes(each)) for part in parts for each in part.items] == items
        assert [part.metadata.next_page for part in parts if part.metadata] == ["more"]
    assert len(parts) > 3


def test_a_page_that_breaks_off_is_an_error_wherever_it_does():
    document = compact({"metadata": {}, "items": [{"metadata": {"name": n}} for n in range(4)]})
    for length in range(len(document)):
        with pytest.raises(ApiError, match="cannot read the API server's answer"):
            cut(document[:length], random.Random(length))
