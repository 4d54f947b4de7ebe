"""Share (Deng et al. 2021): Vanilla-HFL, with devices grouped so that each edge's labels are near to uniform."""

from emu.protocols.parts.hierarchy import Grouping
from emu.protocols.vanilla_hfl import VanillaHFL


class Share(VanillaHFL):
    grouping: Grouping = "share"
