"""Skew heaps that share one array of nodes, from which any node can be removed.

A heap is named by a head node, whose left child is the smallest. Node 0 stands for none; its key is infinite.
"""

import numpy as np

from emu.jit import flag, inner

NODE = np.dtype([("key", "f8"), ("left", "i8"), ("right", "i8"), ("parent", "i8")], align=True)


@inner
def _meld(nodes: np.ndarray, first: int, second: int, parent: int, on_left: bool) -> None:
    """Hang the union of two heaps below `parent`."""
    while True:
        if first == 0 or (second != 0 and nodes[second]["key"] < nodes[first]["key"]):
            first, second = second, first
        if on_left:
            nodes[parent]["left"] = first
        else:
            nodes[parent]["right"] = first
        if first == 0:
            return
        node = nodes[first]
        node["parent"] = parent
        if second == 0:
            return
        parent, on_left = first, True
        first, node["right"] = node["right"], node["left"]


@inner
def remove(nodes: np.ndarray, index: int) -> None:
    """Take a node out of whichever heap holds it, if any."""
    node = nodes[index]
    parent = node["parent"]
    if parent != 0:
        _meld(nodes, node["left"], node["right"], parent, nodes[parent]["left"] == index)
        node["left"] = node["right"] = node["parent"] = 0


@inner
def place(nodes: np.ndarray, head: int, index: int, key: float) -> None:
    """Put a node into a heap, out of any other."""
    remove(nodes, index)
    nodes[index]["key"] = key
    _meld(nodes, nodes[head]["left"], index, head, flag(True))


@inner
def top(nodes: np.ndarray, head: int) -> int:
    return nodes[head]["left"]


@inner
def least(nodes: np.ndarray, head: int) -> float:
    return nodes[nodes[head]["left"]]["key"]
