"""A second implementation of the clock's rules, slow and plain, in exact fractions. It shares no code with emu.

A series is a list of (time, value) rows, one second apart; a constant is a series of one row.
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction


@dataclass(eq=False)
class Activity:
    kind: str
    node: str
    peer: str | None
    start: Fraction
    left: Fraction
    size: Fraction = Fraction(0)
    flows_from: Fraction = Fraction(0)
    capacities: list = field(default_factory=list)
    energy: Fraction = Fraction(0)
    end: Fraction | None = None


def value(rows, time):
    return rows[math.floor(time) % len(rows)]


def max_min(flows, capacity):
    rates, room = {}, dict(capacity)
    while len(rates) < len(flows):
        rising = [flow for flow in flows if flow not in rates]
        users = {link: sum(flow.capacities.count(link) for flow in rising) for link in room}
        level, full = min((room[link] / count, link) for link, count in users.items() if count)
        for flow in rising:
            if full in flow.capacities:
                rates[flow] = level
                for link in flow.capacities:
                    room[link] -= level
    return rates


class World:
    """`nodes` maps a name to its parent, link, lan, speed, powers and aggregation time."""

    def __init__(self, nodes, payload):
        self.nodes, self.payload = nodes, payload
        self.now, self.idle_energy, self.rounds = Fraction(0), Fraction(0), 0
        self.log, self.running, self.tasks, self.capacity = [], [], [], {}

    def line(self, node):
        return [node] if node == "cloud" else [node, *self.line(self.nodes[node]["parent"])]

    def send(self, node, peer):
        rising, falling = self.line(node), self.line(peer)
        top = next(station for station in rising if station in falling)
        message = Activity("transmit", node, peer, self.now, self.payload, self.payload, self.now)
        for line, way in ((rising, "up"), (falling, "down")):
            for station in line[: line.index(top)]:
                parent = self.nodes[station]["parent"]
                crossed = [(station, "link", way), (parent, "lan", way)]
                if parent == "cloud":
                    crossed[1] = ("cloud", "link", "down" if way == "up" else "up")
                for owner, name, direction in crossed:
                    link = self.nodes[owner].get(name) or {}
                    message.flows_from += link.get("latency", 0)
                    if link.get(direction):
                        key = (owner, name, "both" if link.get("half") else direction)
                        self.capacity[key] = link[direction]
                        message.capacities.append(key)
        self.running.append(message)
        return message

    def work(self, node, kind, amount):
        self.running.append(Activity(kind, node, None, self.now, Fraction(amount)))
        return self.running[-1]

    def spawn(self, generator):
        """A task yields a condition, and goes on when that holds."""
        self.tasks.append(task := {"generator": generator, "waits": lambda: True, "done": False})
        return task

    def run(self, deadline):
        while True:
            self._instant()
            if self.now == deadline:
                return self.log + [activity for activity in self.running if activity.start < deadline]
            self._advance(deadline)

    def _instant(self):
        order = list(self.nodes)
        while True:
            ended = [
                a
                for a in self.running
                if a.flows_from <= self.now and (a.left == 0 or (a.kind == "transmit" and not a.capacities))
            ]
            arrivals = [activity for activity in ended if activity.kind == "transmit"]
            ready = [task for task in self.tasks if not task["done"] and task["waits"]()]
            if not arrivals and ready:
                ready[0]["waits"] = next(ready[0]["generator"], None)
                ready[0]["done"] = ready[0]["waits"] is None
                continue
            if not ended:
                return
            for activity in arrivals or [min(ended, key=lambda a: order.index(a.node))]:
                activity.end, activity.left = self.now, 0
                self.running.remove(activity)
                self.log.append(activity)

    def _advance(self, deadline):
        flows = [a for a in self.running if a.kind == "transmit" and a.flows_from <= self.now]
        rates = max_min(flows, {key: value(rows, self.now) for key, rows in self.capacity.items()})
        for activity in self.running:
            if activity.kind != "transmit":
                rates[activity] = value(self.nodes[activity.node].get("speed", [1]), self.now)
        step = min(
            min(deadline, math.floor(self.now) + 1) - self.now,
            *(activity.left / rate for activity, rate in rates.items() if rate),
            *(a.flows_from - self.now for a in self.running if a.flows_from > self.now),
            1,
        )
        for name, node in self.nodes.items():
            if "power" in node:
                computing = [a for a in self.running if a.kind == "compute" and a.node == name]
                if computing:
                    computing[0].energy += step * value(node["power"], self.now)
                else:
                    self.idle_energy += step * value(node["idle_power"], self.now)
                moving = [flow for flow in flows if rates[flow] and name in (flow.node, flow.peer)]
                for flow in moving:
                    flow.energy += step * value(node["radio_power"], self.now) / len(moving)
        for activity, rate in rates.items():
            activity.left -= rate * step
        self.now += step

    def devices(self, parent=None):
        return [name for name, node in self.nodes.items() if "speed" in node and parent in (None, node["parent"])]


def ended(*activities):
    return lambda: all(activity.end is not None for activity in activities)


def side_by_side(world, generators):
    tasks = [world.spawn(generator) for generator in generators]
    return lambda: all(task["done"] for task in tasks)


def server_round(world, server, devices, samples):
    def visit(device):
        yield ended(world.send(server, device))
        yield ended(world.work(device, "compute", samples))
        yield ended(world.send(device, server))

    yield side_by_side(world, map(visit, devices))
    yield ended(world.work(server, "aggregate", world.nodes[server]["aggregate"]))


def vanilla_fl(world, samples):
    while True:
        yield from server_round(world, "cloud", world.devices(), samples)
        world.rounds += 1


def vanilla_hfl(world, samples):
    def part(edge):
        yield ended(world.send("cloud", edge))
        for _ in range(2):
            yield from server_round(world, edge, world.devices(edge), samples)
        yield ended(world.send(edge, "cloud"))

    while True:
        yield side_by_side(world, [part(edge) for edge in world.nodes if "edge" in edge and world.devices(edge)])
        yield ended(world.work("cloud", "aggregate", world.nodes["cloud"]["aggregate"]))
        world.rounds += 1


def gossip(world, samples, waits):
    ring = sorted(world.devices(), key=lambda device: world.nodes[device]["parent"])
    steps, sent = dict.fromkeys(ring, 0), {}

    def device(me):
        around = {ring[(ring.index(me) + turn) % len(ring)] for turn in (-1, 1)} - {me}
        while True:
            step = steps[me]
            if waits:
                sent.update({(me, other, step): world.send(me, other) for other in around})
            yield ended(world.work(me, "compute", samples))
            if waits:
                keys = [(other, me, step) for other in around]
                yield lambda keys=keys: all(key in sent and sent[key].end is not None for key in keys)
            else:
                for other in around:
                    if (me, other) not in sent or sent[me, other].end is not None:
                        sent[me, other] = world.send(me, other)
            steps[me] += 1
            world.rounds = min(steps.values())

    yield side_by_side(world, map(device, world.devices()))


PROTOCOLS = {
    "vanilla-fl": vanilla_fl,
    "vanilla-hfl": vanilla_hfl,
    "dsgd": lambda world, samples: gossip(world, samples, waits=True),
    "async-dsgd": lambda world, samples: gossip(world, samples, waits=False),
}
