"""Orders the pending part of the graph into waves of operations that can run together."""

from collections import defaultdict
from collections.abc import Sequence

from emu.handles import Combined, Handle, Trained

Level = tuple[int, int]  # trainings on the longest way here, and then sums since the last of them
_READY: Level = (0, 0)


def plan_waves(targets: Sequence[Handle]) -> list[list[Handle]]:
    """The handles to compute, wave by wave.

    Only training deepens a wave, so asynchronous updates run side by side. A training that only one sum needs is
    left out: it is done as part of that sum and never stored. Should it be needed later, it is done again.
    """
    order, users = _pending(targets)
    levels: dict[Handle, Level] = {}
    for handle in order:
        if isinstance(handle, Trained):
            levels[handle] = max(levels.get(source, _READY) for source in handle.inputs())[0] + 1, 0
            continue
        if not isinstance(handle, Combined):
            depth, sums = max(levels.get(source, _READY) for source in handle.inputs())
            levels[handle] = depth, sums + 1
            continue
        foldable, others, trainings = [], _READY, _READY
        for term in handle.terms:
            if term not in levels:
                continue
            if isinstance(term, Trained) and users[term] == 1 and not term.keeps_state:
                foldable.append(term)
                trainings = max(trainings, levels[term])
            else:
                others = max(others, levels[term])
        if foldable and all(term.start in handle.terms for term in foldable):
            trainings = max(trainings, (others[0] + 1, 0))  # a gossip step, which is cheaper whole than early
        if trainings > others:
            levels[handle] = trainings
            for term in foldable:
                del levels[term]
        else:
            levels[handle] = others[0], others[1] + 1
    waves = defaultdict(list)
    for handle, level in levels.items():
        waves[level].append(handle)
    return [waves[level] for level in sorted(waves)]


def _pending(targets: Sequence[Handle]) -> tuple[list[Handle], dict[Handle, int]]:
    """The handles with no value yet, each after its inputs, and how many need each. A target counts as two."""
    order: list[Handle] = []
    users = dict.fromkeys(targets, 2)
    entered: set[Handle] = set()
    stack = [(target, False) for target in reversed(targets) if target.value is None]
    while stack:
        handle, inputs_done = stack.pop()
        if inputs_done:
            order.append(handle)
        elif handle not in entered:
            entered.add(handle)
            stack.append((handle, True))
            for source in reversed(handle.inputs()):
                if source.value is None:
                    users[source] = users.get(source, 0) + 1
                    stack.append((source, False))
    return order, users
