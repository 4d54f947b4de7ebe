"""Rounds with a server: FedAvg (McMahan et al. 2017), flat or in two levels (HierFAVG, Liu et al. 2020)."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import NamedTuple

from emu.errors import RunError
from emu.handles import Handle
from emu.policies.frequencies import CloudObservation, EdgeReport, Frequencies, FrequencyPolicy
from emu.policies.selection import FleetObservation, Selector, Visit
from emu.world.clock import Process
from emu.world.fleet import Fleet
from emu.world.nodes import Device, Edge, Server


class Update(NamedTuple):
    model: Handle
    training_s: float
    energy_j: float
    arrival_s: float


def visit(fleet: Fleet, server: Server, device: Device, model: Handle, epochs: int) -> Process:
    """Download, train, upload. Returns an `Update`."""
    yield server.send(device, model)
    start_s, spent_j = fleet.now_s, device.energy_j
    trained = yield device.train(model, epochs=epochs)
    training_s = fleet.now_s - start_s
    yield device.send(server, trained)
    return Update(trained, training_s, device.energy_j - spent_j, fleet.now_s)


def fedavg_round(fleet: Fleet, server: Server, devices: Sequence[Device], model: Handle, epochs: int) -> Process:
    """Returns the mean model, weighted by samples, and the devices' updates."""
    updates = yield fleet.gather(visit(fleet, server, device, model, epochs) for device in devices)
    weights = [device.samples for device in devices]
    return (yield server.average([update.model for update in updates], weights, otherwise=model)), updates


def flat(fleet: Fleet, selector: Selector, epochs: int) -> Process:
    model, samples = fleet.first_model, tuple(device.samples for device in fleet.devices)
    visits: dict[int, Visit] = {}
    for number in fleet.rounds():
        start_s = fleet.now_s
        accuracy = (yield fleet.evaluate(model)).accuracy if selector.reads_accuracy else None
        observation = FleetObservation(number, start_s, fleet.time_left_s, samples, MappingProxyType(visits), accuracy)
        chosen = [fleet.devices[index] for index in selector.select(observation)]
        model, updates = yield from fedavg_round(fleet, fleet.cloud, chosen, model, epochs)
        for device, update in zip(chosen, updates, strict=True):
            visits[device.index] = Visit(number, update.arrival_s - start_s, update.energy_j)
        fleet.publish(model)


def edge_part(fleet: Fleet, edge: Edge, model: Handle, frequencies: Frequencies) -> Process:
    """An edge's part in one cloud round. Returns its model and its report."""
    if not edge.devices:
        return model, EdgeReport(frequencies)
    start_s = fleet.now_s
    yield fleet.cloud.send(edge, model)
    first_s = fleet.now_s
    training_s, energy_j = [0.0] * len(edge.devices), 0.0
    for _ in range(frequencies.edge_rounds):
        model, updates = yield from fedavg_round(fleet, edge, edge.devices, model, frequencies.local_epochs)
        training_s = [total_s + update.training_s for total_s, update in zip(training_s, updates, strict=True)]
        energy_j += sum(update.energy_j for update in updates)
    working_s = fleet.now_s - first_s
    yield edge.send(fleet.cloud, model)
    duration_s = fleet.now_s - start_s
    epoch_s = max(training_s) / (frequencies.local_epochs * frequencies.edge_rounds)
    return model, EdgeReport(
        frequencies, len(edge.devices), edge.samples, epoch_s, duration_s - working_s, duration_s, energy_j
    )


def hierarchical(fleet: Fleet, policy: FrequencyPolicy) -> Process:
    model = fleet.first_model
    reports: tuple[EdgeReport, ...] = ()
    for number in fleet.rounds():
        accuracy = (yield fleet.evaluate(model)).accuracy if policy.reads_accuracy else None
        plan = policy.decide(
            CloudObservation(number, fleet.now_s, fleet.time_left_s, len(fleet.edges), reports, accuracy)
        )
        if len(plan) != len(fleet.edges) or min(map(min, plan)) < 1:
            raise RunError(f"a policy gives each of {len(fleet.edges)} edges two counts of 1 or more, not {plan}")
        parts = yield fleet.gather(
            edge_part(fleet, edge, model, Frequencies(*pair)) for edge, pair in zip(fleet.edges, plan, strict=True)
        )
        models, reports = zip(*parts, strict=True)
        model = yield fleet.cloud.average(models, [report.samples for report in reports], otherwise=model)
        fleet.publish(model)
