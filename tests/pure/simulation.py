"""A cluster in miniature, which drives the real ledger and the real view through random faults.

It stands in for the API server and for the I/O around the ledger, and checks one thing at every
admission: once the quota is Ready, what is stored plus all that may yet be stored fits the limit.
"""

import itertools
import random
from collections import Counter, deque
from dataclasses import dataclass, field

import msgspec

from tests import builders
from webhook.decisions import room
from webhook.decisions.namespaces import TENANT
from webhook.decisions.view import View
from webhook.ledger.escrow import Ledger, Outcome
from webhook.ledger.peers import ABANDONED
from webhook.ledger.record import Stored
from webhook.ledger.reservations import REQUEST_LIFE, Claim
from webhook.model.objects import PriorityQuota
from webhook.model.pods import Pod
from webhook.model.shapes import KnownPod, Shape
from webhook.model.usage import Usage

NAMESPACE = "ml"
LEASE_LIFE = 15
LOW, HIGH = 100, 1000


class Overshoot(AssertionError):
    pass


def shape(cpu, priority):
    return Shape("", priority, "Never", Usage({"requests.cpu": cpu * 1000, "pods": 1000}))


@dataclass(eq=False)
class Request:
    name: str
    uid: str
    shape: Shape
    old: KnownPod | None
    ends: float
    # Admitted under other rules, by a replica whose Lease lapsed before it covered them.
    outside_promise: bool = False
    replica: object = None
    generation: int = 0
    outcome: Outcome | None = None


@dataclass
class Lease:
    renewed: float
    generation: int = 0


@dataclass(eq=False)
class Replica:
    world: "World"
    ledger: Ledger
    view: View = field(default_factory=View)
    generation: int = 0
    cursor: int = 0
    newest: int = 0
    listing: deque = field(default_factory=deque)
    paused_until: float = 0
    renewed: float = float("-inf")
    # The write in flight, and its result once the API server has one.
    write: object = None
    result: object = None
    # When it started, the marker's version, and what it is to rebuild.
    proof: tuple | None = None
    requests: dict = field(default_factory=dict)

    def start(self):
        self.space = self.view.namespace(NAMESPACE)
        self.space.known = True
        self.renew()
        self.relist()
        while self.listing:
            self.watch_pods()
        return self

    def renew(self):
        world, identity = self.world, self.ledger.identity
        lapsed = world.now - self.renewed >= LEASE_LIFE
        lease = world.leases.setdefault(identity, Lease(world.now))
        lease.renewed = self.renewed = world.now
        if lapsed:
            self.watch_rules(world.generation)
        self.ledger.lease_renewed(world.now + LEASE_LIFE, world.now)
        if self.ledger.covered:
            lease.generation = self.generation
        live = world.live_leases()
        self.ledger.replicas = len(live)
        self.ledger.agreed |= all(each.generation == self.generation for each in live)

    def watch_rules(self, generation=None):
        generation = generation or min(self.generation + 1, self.world.generation)
        if generation != self.generation:
            self.generation = generation
            self.view.put(self.world.quotas[generation])
            self.ledger.recharge(lambda claim: self.space.growth(*claim.subject))
            self.ledger.rules_changed()

    def watch_pods(self, count=1):
        events = self.world.events
        for _ in range(count):
            if self.listing:
                self.listing.popleft()()
            elif self.cursor < len(events):
                version, pod, deleted = events[self.cursor]
                self.cursor += 1
                self._see(version, pod, deleted)
                self.ledger.position = version

    def _see(self, version, pod, deleted=False):
        self.newest = max(self.newest, version)
        if pod is not None:
            self.view.remove(Pod, NAMESPACE, pod.name) if deleted else self.view.put_pod(pod)
            self.ledger.pod_seen(pod.uid, version)

    def relist(self):
        """The list is applied one pod at a time, with anything else happening in between."""
        pods, version = dict(self.world.pods), self.world.version
        self.cursor = len(self.world.events)
        self.listing = deque(lambda pod=pod: self._see(pod.version, pod) for pod in pods.values())

        def finish():
            for name in self.space.pods.keys() - pods.keys():
                self.view.remove(Pod, NAMESPACE, name)
            self.ledger.listed(version)

        self.listing.append(finish)

    def watch_record(self):
        known = self.ledger.stored.version if self.ledger.stored else -1
        newer = [each for each in self.world.records if each.version > known]
        if newer:
            self.ledger.observe(self.world.random.choice(newer), self.world.now)

    def review(self, request, owner):
        old = request.old
        subject = (request.shape, old.shape if old else None, TENANT)
        charges = self.space.growth(*subject)
        claim = Claim(request.uid, old.version if old else 0, owner, False, charges, subject)
        if room.excesses(charges):
            request.outcome = Outcome.FULL
        elif self.ledger.spend(claim, self.world.now):
            self.world.admitted(self, request, claim)
        else:
            self.requests[claim] = request
            self.ledger.wait(claim, self.world.now)

    def serve(self, answers=None):
        for claim, outcome in self.ledger.serve(self.world.now) if answers is None else answers:
            request = self.requests.pop(claim)
            request.outcome = outcome
            if outcome is Outcome.ADMITTED:
                self.world.admitted(self, request, claim)

    def keep(self):
        """One step of the loop that writes the record."""
        world, ledger = self.world, self.ledger
        if self.write and self.result is None:
            self.result = world.store(self.write) or False
        elif self.write:
            result, self.write, self.result = self.result, None, None
            if result:
                self.serve(ledger.wrote(result, world.now))
            else:
                ledger.failed(conflict=True)
                ledger.observe(world.records[-1], world.now, read=True)
        elif ledger.stored is None:
            ledger.observe(world.records[-1], world.now, read=True)
        elif ledger.stored.record is not None:
            self.write = ledger.plan(world.now)
        elif self.proof is None:
            self.proof = (world.now, world.mark(), (ledger.stored, list(world.leases)))

    def lose_reply(self):
        if self.write:
            if self.result is None:
                self.world.late_writes.append(self.write)
            self.write = self.result = None
            self.ledger.failed(conflict=False)
            self.ledger.observe(self.world.records[-1], self.world.now, read=True)

    def prove(self):
        if self.proof is None:
            if self.ledger.need_proof(self.world.now):
                self.proof = (self.world.now, self.world.mark(), None)
        elif self.ledger.position >= self.proof[1]:
            (started, _, rebuild), self.proof = self.proof, None
            self.ledger.proved(started, self.newest)
            while self.ledger.drop_failed():
                pass
            if rebuild and not self.write:
                self.write = self.ledger.rebuild(*rebuild, self.world.now)


class World:
    def __init__(self, seed, ledger=Ledger):
        self.random = random.Random(seed)
        self.now, self.version, self.generation, self.ready = 100.0, 1, 0, 0
        self.pods, self.events, self.leases, self.quotas = {}, [], {}, {}
        self.records = deque([Stored("uid", 1, None)], maxlen=4)
        self.in_flight, self.late_writes, self.outside_promise = [], deque(maxlen=5), set()
        self.seen = Counter()
        self._ledger, self._serial = ledger, itertools.count()
        self._scale = self.random.choice([4, 10, 40])
        self.change_limit()
        self.replicas = [self._new_replica() for _ in range(self.random.randint(1, 3))]
        self._actions = self._mix()

    def _new_replica(self):
        return Replica(self, self._ledger(f"replica-{next(self._serial)}")).start()

    def _mix(self):
        """Each run has its own weights, so that each fault gets runs in which it dominates."""
        usual = {
            "create": 12, "resize": 3, "commit": 12, "fail": 1, "delete": 6, "tick": 6,
            "watch_pods": 14, "watch_record": 8, "watch_rules": 3, "keep": 30, "serve": 6,
            "prove": 5, "renew": 8, "check_ready": 2,
        }  # fmt: skip
        faults = {
            "leap": 0.5, "relist": 0.4, "lose_reply": 1, "late_write": 1, "crash": 0.1,
            "pause": 0.3, "lose_record": 0.1, "change_limit": 0.3, "outage": 0.2,
        }  # fmt: skip
        weights = {name: each * self.random.choice([0.3, 1, 3]) for name, each in usual.items()}
        weights |= {name: each * self.random.choice([0, 1, 3]) for name, each in faults.items()}
        return list(weights), list(itertools.accumulate(weights.values()))

    def run(self, steps):
        names, weights = self._actions
        for name in self.random.choices(names, cum_weights=weights, k=steps):
            replica = self.random.choice(self.replicas)
            if hasattr(self, name):
                getattr(self, name)(replica)
            elif replica.paused_until <= self.now:
                getattr(replica, name)()
        return self

    def live_leases(self):
        return [each for each in self.leases.values() if self.now - each.renewed <= LEASE_LIFE]

    def check_ready(self, _=None):
        live = self.live_leases()
        if self.ready != self.generation and all(x.generation == self.generation for x in live):
            self.ready, self.ready_since = self.generation, self.now + 1e-7
            for request in self.in_flight:
                self._judge(request)

    def _judge(self, request):
        lease = self.leases.get(request.replica.ledger.identity)
        covered = lease and lease.generation == self.ready
        request.outside_promise |= request.generation < self.ready and not covered

    def used(self, pending=()):
        """The most that can come to be stored: for each name, its pod or its largest request."""
        largest = {}
        stored = (pod for pod in self.pods.values() if pod.uid not in self.outside_promise)
        for each in (*stored, *pending):
            if each.shape.priority <= self.up_to:
                cpu = each.shape.usage["requests.cpu"] // 1000
                largest[each.name] = max(cpu, largest.get(each.name, 0))
        return sum(largest.values())

    def admitted(self, replica, request, claim):
        request.replica, request.generation = replica, replica.generation
        request.outcome = Outcome.ADMITTED
        self._judge(request)
        self.in_flight.append(request)
        self.seen["admitted"] += 1
        promised = self.ready == self.generation and request.ends - REQUEST_LIFE >= self.ready_since
        if promised and claim.charges and not request.outside_promise and self._can_store(request):
            self.seen["checked"] += 1
            pending = [x for x in self.in_flight if self._can_store(x) and not x.outside_promise]
            if self.used(pending) > self.hard:
                raise Overshoot(f"{self.used(pending)} of {self.hard} at {self.now:.1f} s")

    def _can_store(self, request):
        current = self.pods.get(request.name)
        return self.now < request.ends and current is request.old

    def store(self, write):
        current = self.records[-1]
        if write.replaces.version != current.version:
            return None
        self.version += 1
        self.seen["writes"] += 1
        self.records.append(Stored(current.uid, self.version, write.record))
        return self.records[-1]

    def mark(self):
        return self._emit(None)

    def _emit(self, pod, deleted=False):
        self.version += 1
        self.events.append((self.version, pod, deleted))
        return self.version

    def submit(self, replica, name, new, old=None, owner=None):
        uid = old.uid if old else f"pod-{next(self._serial)}"
        self.now += 1e-6
        request = Request(name or uid, uid, new, old, self.now + REQUEST_LIFE)
        if replica.paused_until <= self.now:
            replica.review(request, owner or uid)
        return request

    def create(self, replica):
        name = self.random.choice([None, None, None, "same"])
        new = shape(self.random.randint(1, 3), self.random.choice([LOW, LOW, LOW, HIGH]))
        self.submit(replica, name, new, owner=self.random.choice(["a", "b", None, None]))

    def resize(self, replica):
        if self.pods:
            old = self.random.choice(list(self.pods.values()))
            self.submit(
                replica, old.name, shape(self.random.randint(1, 4), old.shape.priority), old
            )

    def commit(self, _=None):
        if self.in_flight:
            request = self.in_flight.pop(self.random.randrange(len(self.in_flight)))
            if self._can_store(request):
                if request.outside_promise:
                    self.outside_promise.add(request.uid)
                pod = KnownPod(
                    NAMESPACE, request.name, request.uid, self.version + 1, request.shape
                )
                self.pods[pod.name] = pod
                self._emit(pod)

    def fail(self, _):
        if self.in_flight:
            self.in_flight.pop(self.random.randrange(len(self.in_flight)))

    def delete(self, _):
        if self.pods:
            self._emit(self.pods.pop(self.random.choice(list(self.pods))), deleted=True)

    def tick(self, _=None, seconds=None):
        self.now += seconds or self.random.random() * 0.3
        self.leases = {k: v for k, v in self.leases.items() if self.now - v.renewed <= ABANDONED}

    def leap(self, _):
        """Time passes in which the replicas that are not paused do no more than stay alive."""
        for _ in range(self.random.randint(1, 5)):
            self.tick(seconds=self.random.uniform(1, 14))
            for replica in self.replicas:
                if replica.paused_until <= self.now:
                    replica.renew()

    def late_write(self, _):
        if self.late_writes:
            self.store(self.late_writes.popleft())

    def crash(self, replica):
        replica.lose_reply()
        self.replicas[self.replicas.index(replica)] = self._new_replica()

    def pause(self, replica):
        replica.paused_until = self.now + self.random.choice([1, 10, 20, 60, 100])

    def outage(self, replica):
        """One replica is paused just after a pod, for so long that the others use its room."""
        for _ in range(len(self.pods) // 2):
            self.delete(replica)
        self.work(1)
        self.create(replica)
        self.work(0.1, 0.1)
        replica.paused_until = float("inf")
        if self.random.random() < 0.3:
            self.lose_record(replica)
        self.work(*self.random.choice([(2, 1), (60, 4)]))
        if others := [each for each in self.replicas if each.paused_until <= self.now]:
            self.fill(others)
        replica.paused_until = 0
        self.create(replica)

    def lose_record(self, _):
        self.version += 1
        self.records.append(Stored(f"uid-{self.version}", self.version, None))

    def change_limit(self, _=None):
        self.generation += 1
        self.hard = self.random.randint(self._scale, 2 * self._scale)
        self.up_to = self.random.choice([LOW, HIGH])
        tier = builders.tier(up_to=self.up_to, cpu=self.hard, pods=10**6)
        quota = builders.quota("headroom", tier)
        quota["metadata"] |= {"uid": "headroom", "generation": self.generation}
        self.quotas[self.generation] = msgspec.convert(quota, PriorityQuota)

    def work(self, seconds, step=0.5):
        """Time passes with no fault, and with every message delivered."""
        for _ in range(round(seconds / step)):
            self.tick(seconds=step)
            for replica in [each for each in self.replicas if each.paused_until <= self.now] * 3:
                replica.watch_rules(self.generation)
                replica.renew()
                replica.watch_pods(len(replica.listing) + len(self.events) - replica.cursor)
                replica.ledger.observe(self.records[-1], self.now)
                replica.prove()
                replica.serve()
                for _ in range(3):
                    replica.keep()
                while self.in_flight:
                    self.commit()
            self.check_ready()

    def fill(self, replicas):
        """Creates 1-CPU pods through random replicas until one is refused. Returns its outcome."""
        while True:
            request = self.submit(self.random.choice(replicas), None, shape(1, LOW))
            while request.outcome is None or self.in_flight:
                self.work(0.05, 0.05)
            if request.outcome is not Outcome.ADMITTED:
                return request.outcome
