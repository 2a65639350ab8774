"""Predicate calls a second with 30 pods on the node, against a handler that only decodes the body.

    python -m benchmarks.volcano [--calls 320] [--rounds 21]

One process serves both handlers on a Unix socket, and is called 16 at a time, as Volcano calls.
"""

import argparse
import asyncio
import contextlib
import itertools
import multiprocessing
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import orjson
import uvloop
from aiohttp import web

from gpushare.admission.mutation import mutate
from gpushare.admission.settings import AdmissionSettings
from gpushare.model.pod import read_pod
from gpushare.model.queue import PodGroup
from tests.cluster.volcano_objects import member
from tests.unit.placement.builders import node, quota
from tests.unit.volcano import forms
from tests.unit.volcano.world import World

AT_ONCE = 16
PODS_ON_A_NODE = 30
# The Gi asked for, how many of the node's pods are not yet bound, whether the node passes, and on
# how many nodes each call differs from the last. Placing a gang's member changes one node.
CASES = {
    "passes": (10, 0, True, AT_ONCE),
    "is refused": (70, 0, False, AT_ONCE),
    "3 unbound, members alike": (10, 3, True, 1),
    "30 unbound, members alike": (10, 30, True, 1),
    "3 unbound, each member unlike": (10, 3, True, AT_ONCE),
    "30 unbound, each member unlike": (10, 30, True, AT_ONCE),
}
_numbers = itertools.count()


def admitted(world: World, size: str) -> dict:
    """As the webhook leaves it. A real pod also has a status, and is slower to decode."""
    name = f"pod-{next(_numbers)}"
    pod = mutate(member(name, size, "gang"), AdmissionSettings(volcano=True), None).pod
    pod["metadata"] |= {"uid": name, "namespace": "team"}
    world.ledger.set_pod(read_pod(pod))
    return pod


def prepare(gi: int, unbound: int, passes: bool, changing: int) -> tuple[World, list[bytes]]:
    """Nodes of eight 80Gi GPUs, under a quota and a queue's cap, and bodies for each node."""
    world = World(*(node(f"n{index}", *[80] * 8) for index in range(AT_ONCE)))
    world.queue("research", gpu_memory="100Ti")
    world.ledger.queues.set_group(PodGroup("team", "gang", "research"))
    world.ledger.set_quota(quota(gpuMemory="100Ti"))
    for name in world.seen:
        for index in range(PODS_ON_A_NODE):
            # These leave some room on every GPU, and enough in all for the node's total to fit.
            pod = admitted(world, "17Gi")
            facts = read_pod(pod)
            if index >= PODS_ON_A_NODE - unbound:
                assert world.allocate([pod], [name]) is None
                continue
            grant = world.planner.grant_for(facts, name)
            pod["metadata"]["annotations"] |= grant.annotations()
            world.ledger.set_pod(replace(facts, node=name, grant=grant))
            world.mark(pod, name, forms.RUNNING)
    bodies = []
    for turn, (index, name) in itertools.product(range(4), enumerate(world.seen)):
        pod = admitted(world, f"{gi * 1024 + turn * (index < changing)}Mi")
        assert (world.refusal(pod, name) is None) == passes
        body = {"task": forms.task(pod, world.release), "node": world.node_info(name)}
        bodies.append(orjson.dumps(body))
    return world, bodies


def serve(world: World, socket: Path) -> None:
    async def decode(request: web.Request) -> web.Response:
        orjson.loads(await request.read())
        return web.Response(body=b"{}", content_type="application/json")

    app = web.Application()
    app.router.add_post("/decode", decode)
    app.router.add_post("/predicate", world.verbs.routes()["POST /predicate"])
    web.run_app(app, path=str(socket), access_log=None, print=None, loop=uvloop.new_event_loop())


async def rate(socket: Path, path: str, bodies: list[bytes], calls: int) -> float:
    head = f"POST {path} HTTP/1.1\r\nHost: gpushare\r\nContent-Length: %d\r\n\r\n".encode()
    requests = itertools.islice(itertools.cycle([head % len(b) + b for b in bodies]), calls)

    async def call() -> None:
        reader, writer = await asyncio.open_unix_connection(socket)
        with contextlib.closing(writer):
            for request in requests:
                writer.write(request)
                headers = await reader.readuntil(b"\r\n\r\n")
                assert headers.startswith(b"HTTP/1.1 200"), headers
                await reader.readexactly(int(headers.split(b"Content-Length:")[1].split()[0]))

    started = time.perf_counter()
    await asyncio.gather(*(call() for _ in range(AT_ONCE)))
    return calls / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=320)
    parser.add_argument("--rounds", type=int, default=21)
    args = parser.parse_args()
    print(f"{'the node':36}{'body':>8}{'decode/s':>10}{'predicate/s':>13}{'ratio':>7}")
    for name, case in CASES.items():
        world, bodies = prepare(*case)
        with tempfile.TemporaryDirectory() as folder:
            socket = Path(folder, "socket")
            server = multiprocessing.get_context("fork").Process(target=serve, args=(world, socket))
            server.start()
            try:
                while server.is_alive() and not socket.exists():
                    time.sleep(0.05)
                rounds = [
                    [
                        uvloop.run(rate(socket, p, bodies, args.calls))
                        for p in ("/decode", "/predicate")
                    ]
                    for _ in range(args.rounds)
                ]
            finally:
                server.kill()
                server.join()
        decode, predicate = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(ours / theirs for theirs, ours in rounds)
        print(
            f"{name:36}{len(bodies[0]) // 1000:>5} kB{decode:>10.0f}{predicate:>13.0f}{ratio:>7.2f}"
        )


if __name__ == "__main__":
    main()
