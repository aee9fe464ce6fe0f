"""An API server whose pods, nodes and namespaces are generated. It passes all else to a real one.

Run as a program: the real server's URL, its CA, a certificate, its key, a port, the number of
pods, and a seed.
"""

import asyncio
import random
import ssl
import sys
import time

import aiohttp
from aiohttp import web

from tests import builders
from tests.benchmarks import inputs

# Kubernetes' largest supported cluster has 150,000 pods, 5,000 nodes and 10,000 namespaces.
PODS_A_NODE, PODS_A_NAMESPACE, PODS_A_WORKLOAD = 30, 15, 5
NAMESPACES_A_TEAM = 10
TEMPLATES = 3000


def namespace_name(index):
    return f"namespace-{index}"


def team_of(namespace_index):
    return {"team": f"team-{namespace_index // NAMESPACES_A_TEAM}"}


def pod_name(index):
    return f"workload-{index // PODS_A_WORKLOAD}-5d8f7c6b9d-{index:06}"


def item(made):
    """As in a list from the API server, where an item does not repeat its kind."""
    return inputs.compact({key: made[key] for key in ("metadata", "spec", "status") if key in made})


class Generated:
    def __init__(self, real, count, seed):
        self.real, self.count = real, count
        self.nodes = max(1, count // PODS_A_NODE)
        self.namespaces = -(-count // PODS_A_NAMESPACE)
        self.version = count + 1
        self.watchers = set()
        dice = random.Random(seed)
        self.templates = [self._template(dice) for _ in range(min(count, TEMPLATES))]
        # Each workload has a CPU request of its own, so that few pods share their usage.
        self.requests = [dice.randrange(1, 4000) for _ in range(count // PODS_A_WORKLOAD + 1)]

    def _template(self, dice):
        made = inputs.running(inputs.pod(dice, "@namespace@"))
        made["metadata"]["name"] = "@name@"
        made["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "@cpu@m"
        text = item(made).replace("%", "%%").replace(inputs.CREATED, "@time@")
        for field in ("namespace", "name", "cpu", "node", "address", "version", "serial", "time"):
            text = text.replace(f"@{field}@", f"%({field})s")
        return text

    def pod(self, index, version=None):
        workload = index // PODS_A_WORKLOAD
        return self.templates[workload % len(self.templates)] % {
            "namespace": namespace_name(index // PODS_A_NAMESPACE),
            "name": pod_name(index),
            "cpu": self.requests[workload],
            "node": f"node-{index % self.nodes}",
            "address": inputs.address(index),
            "version": version or index + 1,
            # A workload's pods start within a few seconds of each other.
            "time": time.strftime("%FT%TZ", time.gmtime(1_700_000_000 + 60 * workload + index % 3)),
            "serial": f"{index:012}",
        }

    def node(self, index):
        return item(inputs.node(index))

    def namespace(self, index):
        if index == self.namespaces:
            return item(builders.namespace("tierguard-system"))
        return item(builders.namespace(namespace_name(index), team_of(index)))

    async def collection(self, request):
        kind = request.match_info["kind"]
        if "watch" in request.query:
            return await self.watch(request, kind == "pods")
        make, total = {
            "pods": (self.pod, self.count),
            "nodes": (self.node, self.nodes),
            "namespaces": (self.namespace, self.namespaces + 1),
        }[kind]
        start = int(request.query.get("continue", 0))
        end = min(total, start + int(request.query.get("limit", total)))
        metadata = {"resourceVersion": str(self.version), "continue": str(end) * (end < total)}
        items = ",".join(map(make, range(start, end)))
        return web.json_response(
            text=f'{{"metadata":{inputs.compact(metadata)},"items":[{items}]}}'
        )

    async def watch(self, request, pods):
        response, lines = web.StreamResponse(), asyncio.Queue()
        await response.prepare(request)
        if pods:
            self.watchers.add(lines)
        try:
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                while True:
                    await response.write((await lines.get()).encode())
        except (TimeoutError, ConnectionError):
            return response
        finally:
            self.watchers.discard(lines)

    def emit(self, kind, text):
        for lines in self.watchers:
            lines.put_nowait(f'{{"type":"{kind}","object":{text}}}\n')

    async def expire(self, _):
        self.emit("ERROR", '{"code":410,"message":"too old resource version"}')
        return web.Response()

    async def churn(self, request):
        """Changes pods at a steady rate, and answers when the time is up."""
        rate, seconds = int(request.query["rate"]), int(request.query["seconds"])
        loop, dice = asyncio.get_running_loop(), random.Random(0)
        started = loop.time()
        for number in range(rate * seconds):
            await asyncio.sleep(started + number / rate - loop.time())
            index = dice.randrange(self.count)
            # Every event is a resize, the kind that costs most.
            self.requests[index // PODS_A_WORKLOAD] = dice.randrange(1, 4000)
            self.version += 1
            self.emit("MODIFIED", self.pod(index, self.version))
        return web.Response()

    async def marker(self, request):
        if request.method != "POST":
            return web.json_response({})
        for kind in ("ADDED", "DELETED"):
            self.version += 1
            metadata = {"name": "marker", "namespace": "tierguard-system", "uid": "marker"}
            text = inputs.compact({"metadata": metadata | {"resourceVersion": str(self.version)}})
            self.emit(kind, text)
        return web.json_response(text=text)

    async def stored_pod(self, request):
        return web.json_response(text=self.pod(int(request.match_info["name"][-6:])))

    async def forward(self, request):
        headers = {key: request.headers[key] for key in ("Authorization", "Content-Type")}
        arguments = {"data": await request.read(), "headers": headers}
        async with self.real.request(request.method, request.path_qs, **arguments) as reply:
            response = web.StreamResponse(status=reply.status)
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
            return response


async def serve(url, ca_file, certificate, key, port, count, seed):
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ca_file), limit=0)
    generated = Generated(aiohttp.ClientSession(url, connector=connector), int(count), int(seed))
    app = web.Application(client_max_size=4 << 20)
    app.router.add_get("/api/v1/{kind:pods|nodes|namespaces}", generated.collection)
    app.router.add_route("*", "/api/v1/namespaces/tierguard-system/pods", generated.marker)
    app.router.add_get("/api/v1/namespaces/{namespace}/pods/{name}", generated.stored_pod)
    app.router.add_get("/expire", generated.expire)
    app.router.add_get("/churn", generated.churn)
    app.router.add_get("/up", lambda _: asyncio.sleep(0, web.Response()))
    app.router.add_route("*", "/{rest:.*}", generated.forward)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(port), ssl_context=context).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
