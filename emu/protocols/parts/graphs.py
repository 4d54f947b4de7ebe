"""The graph that devices gossip over, and its consensus weights."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from emu.errors import ScenarioError
from emu.scenario.fields import Index, Settings, at_most_one

if TYPE_CHECKING:
    import networkx as nx


class Graph(Settings):
    kind: Literal["ring", "path", "star", "complete"] | None = None
    edges: tuple[tuple[Index, Index], ...] | None = None

    @classmethod
    def expand(cls, short: Any) -> Any:
        return {"kind": short} if isinstance(short, str) else short

    @model_validator(mode="after")
    def _check(self) -> Self:
        if at_most_one(self, "kind", "edges") is None:
            raise ScenarioError("name a kind, such as ring, or list the edges, as in edges: [[0, 1], [1, 2]]")
        return self

    def build(self, order: Sequence[int]) -> "nx.Graph":
        """A named graph is laid over the devices in this order. An edge list names devices itself."""
        import networkx as nx

        if self.kind is not None:
            make = {"ring": nx.cycle_graph, "path": nx.path_graph, "star": nx.star_graph, "complete": nx.complete_graph}
            return make[self.kind if len(order) > 1 else "path"](order)
        graph = nx.empty_graph(order)
        for position, (one, other) in enumerate(self.edges or ()):
            if one == other or max(one, other) >= len(order):
                raise ScenarioError(
                    f"an edge joins two different devices, from 0 to {len(order) - 1}", "edges", position
                )
            graph.add_edge(one, other)
        parts = sorted(sorted(part) for part in nx.connected_components(graph))
        if len(parts) > 1:
            named = " and ".join(f"{part[:8]}{'...' * (len(part) > 8)}" for part in parts[:4])
            raise ScenarioError(f"the graph falls into {len(parts)} parts, among them {named}; join them", "edges")
        return graph


def metropolis_weights(graph: "nx.Graph") -> dict[int, dict[int, float]]:
    """Each node's row of W, with its own weight, in index order."""
    degrees, rows = dict(graph.degree), {}
    for node in graph:
        row = {other: 1 / (1 + max(degrees[node], degrees[other])) for other in graph[node]}
        rows[node] = dict(sorted({**row, node: 1 - sum(row.values())}.items()))
    return rows
