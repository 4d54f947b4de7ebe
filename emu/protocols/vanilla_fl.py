"""Vanilla-FL: FedAvg at the cloud. Models cross the edges' links, but edges do not aggregate."""

from emu.protocols.parts.flat import Flat


class VanillaFL(Flat):
    pass
