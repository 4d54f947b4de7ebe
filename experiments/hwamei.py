"""python -m experiments.hwamei [PART...] regenerates the tables and plots of docs/hwamei.md."""

import sys
from functools import cache
from itertools import product

import gymnasium
import numpy as np
from matplotlib.figure import Figure

from emu import bundle
from emu.policies.hwamei import SlowestFirst
from emu.policies.saved import SavedPolicy
from emu.rl.ppo import make_agent
from experiments import fleets
from experiments.common import COLOURS, interval, local_data, run, save_figure, write_table

PAGE = "hwamei.md"
SMALL, CNN, CIFAR = "hwamei-small", "hwamei-mnist", "hwamei-small-cifar10"
TUNING_SEEDS, SEEDS, WIDE_SEEDS, CNN_SEEDS = (1000, 1001), range(10), range(5), range(1)
PAIRS = list(product((1, 2, 3, 5, 8), (1, 3, 5)))
VANILLA, PACED = {"kind": "vanilla-hfl"}, {"kind": "paced-hfl"}
HWAMEI = {"kind": "hwamei", "policy": "policies/hwamei-mnist"}
UNCLUSTERED = {"kind": "hwamei", "policy": "policies/hwamei-mnist-unclustered", "grouping": "random"}

# From the talk (Qi et al., ICDCS 2023), mostly read off its charts: accuracy in percent / mAh.
BUDGETS_S = (2100, 2400, 2700, 3000)
PUBLISHED_BUDGETS = {
    "vanilla-fl": ("40 / 142", "43 / 160", "47 / 194", "55.7 / 230"),
    "vanilla-hfl": ("56 / 167", "58 / 187", "61 / 229", "63.8 / 271"),
    "favor": ("48 / 151", "51 / 168", "53 / 204", "58 / 244"),
    "share": ("60 / 167", "62 / 187", "65 / 229", "67 / 271"),
    "var-freq-a": ("", "", "", "70.8 / 406"),
    "var-freq-b": ("", "", "", "72.3 / 226"),
    "hwamei": ("63.0 / 114", "67.6 / 154", "69.4 / 180", "72.3 / 226"),
    "hwamei, no clustering": ("61.7 / 126", "65.2 / 172", "67.9 / 212", "70.8 / 253"),
}
PUBLISHED_SPLITS = {
    "vanilla-fl": ("73 / 200", "69 / 209", "50 / 205"),
    "vanilla-hfl": ("73 / 236", "71 / 236", "63 / 236"),
    "favor": ("73 / 213", "69 / 202", "56 / 197"),
    "share": ("74 / 236", "72 / 236", "67 / 236"),
    "hwamei": ("74 / 164", "74 / 139", "69 / 161"),
}
PUBLISHED_CIFAR = {"vanilla-fl": "47 / 1270", "vanilla-hfl": "49 / 1500", "share": "49 / 1500"}
PUBLISHED_CIFAR |= {"var-freq-a": "51 / 2050", "var-freq-b": "52 / 1190", "hwamei": "52.1 / 1190"}


def mah(energy_j):
    return energy_j / 18 / 50


def best(scenario, candidates, **overrides):
    """The candidate with the highest accuracy at the deadline, on the tuning seeds."""
    return max(
        candidates, key=lambda own: sum(run(scenario, own, seed, **overrides)["accuracy"] for seed in TUNING_SEEDS)
    )


def best_pair(scenario, groupings=("random", "share", "profile"), **overrides):
    pairs = [VANILLA | {"local_epochs": epochs, "edge_rounds": rounds} for epochs, rounds in PAIRS]
    pair = best(scenario, pairs, **overrides)
    return best(scenario, [pair | {"grouping": grouping} for grouping in groupings], **overrides)


def named(pair):
    return f"({pair['local_epochs']}, {pair['edge_rounds']}), {pair['grouping']}"


@cache
def schedulers():
    pair, counts = best_pair(SMALL), [{"devices_per_round": count} for count in (10, 25, 40)]
    return {
        "vanilla-fl": {"kind": "vanilla-fl"},
        "vanilla-hfl": VANILLA,
        "favor": best(SMALL, [{"kind": "favor", "policy": "policies/favor-mnist"} | count for count in counts]),
        "oort": best(SMALL, [{"kind": "oort"} | count for count in counts]),
        "share": {"kind": "share"},
        "var-freq-a": {"kind": "var-freq-a"},
        "var-freq-b": {"kind": "var-freq-b"},
        f"best fixed pair: {named(pair)}": pair,
        "hwamei": HWAMEI,
        "hwamei, no clustering": UNCLUSTERED,
        "paced-hfl": PACED,
    }


def reached(scenario, scheduler, seed):
    """Seconds and mAh to the accuracy that Vanilla-HFL has at 6,600 s, or NaN."""
    target = run(scenario, VANILLA, seed, budget__time="6600 s")["accuracy"]
    budget = {"budget__time": "3000 s" if scheduler["kind"] in ("hwamei", "paced-hfl") else "6600 s"}
    curve = run(scenario, scheduler, seed, **budget)["curve"]
    rows = np.flatnonzero(np.array(curve["accuracy"]) >= target)
    return (curve["time_s"][rows[0]], mah(curve["energy_j"][rows[0]])) if len(rows) else (np.nan, np.nan)


def time_table(name, scenario, contenders, seeds):
    found = {label: np.array([reached(scenario, own, seed) for seed in seeds]) for label, own in contenders.items()}
    fixed, rows = [values for label, values in found.items() if label.startswith("best")], []
    for label, values in found.items():
        hits = ~np.isnan(values[:, 0])
        savings = [100 * (1 - values[:, 0] / base[:, 0]) for base in (found["vanilla-hfl"], *fixed)]
        cells = [values[:, 0], *savings, values[:, 1]]
        shown = [
            interval(cell, int(0 < i < len(cells) - 1)) if np.isfinite(cell).all() else ""
            for i, cell in enumerate(cells)
        ]
        if hits.any() and not hits.all():
            shown[0] = f"{np.nanmin(values[:, 0]):,.0f} to {np.nanmax(values[:, 0]):,.0f} where reached"
        rows.append([label, f"{hits.sum()} of {len(hits)}", *shown])
    header = [
        "Scheduler",
        "Reached",
        "Time (s)",
        "Less than (5, 4) (%)",
        *["Less than the best pair (%)"] * len(fixed),
        "Energy (mAh)",
    ]
    write_table(PAGE, name, header, rows)


def target():
    time_table("target", SMALL, schedulers(), SEEDS)
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes, times_s = (
        figure.add_subplot(xlabel="Simulated time (s)", ylabel="Test accuracy (%)", ylim=(50, 90)),
        np.arange(0, 6600, 10),
    )
    drawn = {
        label: own
        for label, own in schedulers().items()
        if label not in ("oort", "var-freq-b", "hwamei, no clustering")
    }
    for (label, own), colour in zip(drawn.items(), COLOURS, strict=True):
        end_s = 3000 if own["kind"] in ("hwamei", "paced-hfl") else 6600
        curves, own_s = (
            [run(SMALL, own, seed, budget__time=f"{end_s} s")["curve"] for seed in SEEDS],
            times_s[times_s <= end_s],
        )
        held = [np.array(curve["accuracy"])[np.searchsorted(curve["time_s"], own_s, "right") - 1] for curve in curves]
        axes.plot(own_s, 100 * np.mean(held, axis=0), color=colour, label=label)
    axes.legend(frameon=False, loc="lower right")
    save_figure(figure, "hwamei")


def cnn():
    runs = [run(CNN, VANILLA, seed) for seed in CNN_SEEDS]
    rows = [
        ["Accuracy (%)", interval([100 * own["accuracy"] for own in runs]), "63.8"],
        ["Energy (mAh)", interval([mah(own["energy_j"]) for own in runs], 0), "271"],
    ]
    write_table(PAGE, "cnn", ["`vanilla-hfl` (5, 4) at 3,000 s", "emu", "The talk"], rows)


def cell(scenario, scheduler, published="", **overrides):
    runs = [run(scenario, scheduler, seed, **overrides) for seed in WIDE_SEEDS]
    ours = (
        f"{interval([100 * own['accuracy'] for own in runs])} / {np.mean([mah(own['energy_j']) for own in runs]):.0f}"
    )
    return f"{ours} ({published})" if published else ours


def budgets():
    rows = []
    for label, own in schedulers().items():
        pairs = zip(BUDGETS_S, PUBLISHED_BUDGETS.get(label, [""] * 4), strict=True)
        rows.append([label, *(cell(SMALL, own, theirs, budget__time=f"{budget_s} s") for budget_s, theirs in pairs)])
    write_table(PAGE, "budgets", ["Scheduler", *(f"{budget_s:,} s" for budget_s in BUDGETS_S)], rows)


def splits():
    kinds = [{"data__partition": "iid"}, {"data__partition__per_device": 5}, {"budget__time": "3000 s"}]
    rows = [
        [
            label,
            *(cell(SMALL, schedulers()[label], theirs, **kind) for kind, theirs in zip(kinds, published, strict=True)),
        ]
        for label, published in (PUBLISHED_SPLITS | {"paced-hfl": [""] * 3}).items()
    ]
    write_table(PAGE, "splits", ["Scheduler", "IID", "5 labels", "2 labels"], rows)


def returns():
    env = gymnasium.make("emu/Hwamei-v0", scenario=SMALL, overrides=local_data(SMALL)).unwrapped
    saved, untrained = SavedPolicy.read(bundle.SCENARIOS / HWAMEI["policy"], "hwamei"), make_agent(env.arena, 0, 8)[0]

    def play(act, seed):
        state, total, is_over = env.reset(options={"seed": seed})[0], 0.0, False
        while not is_over:
            view = SlowestFirst(state)
            state, reward, is_over, *_ = env.step(view.action(act(view.state)))
            total += reward
        return 100 * total

    def fixed(pair):
        return lambda _: env.action_for(pair)

    pair = max(PAIRS, key=lambda own: sum(play(fixed(own), seed) for seed in TUNING_SEEDS))
    actors = {
        "trained": saved.act,
        "untrained": lambda state: untrained.predict(state, deterministic=True)[0],
        f"best fixed pair: {pair}, profile": fixed(pair),
    }
    found = {label: np.array([play(act, seed) for seed in SEEDS]) for label, act in actors.items()}
    rows = [
        [label, interval(own), "" if label == "trained" else interval(found["trained"] - own)]
        for label, own in found.items()
    ]
    write_table(PAGE, "returns", ["Policy", "Return (points)", "The trained one's lead"], rows)


def other_fleets():
    rows = []
    for label, overrides in fleets.all_fleets().items():
        pair = best_pair(SMALL, **overrides)
        fixed, paced = (
            np.array([100 * run(SMALL, own, seed, **overrides)["accuracy"] for seed in WIDE_SEEDS])
            for own in (pair, PACED)
        )
        rows.append(
            [label, named(pair), interval(fixed), interval(paced), interval(paced - fixed), f"{min(paced - fixed):.1f}"]
        )
    write_table(
        PAGE, "fleets", ["Fleet", "Best fixed pair", "Its accuracy (%)", "paced-hfl (%)", "Lead", "Least lead"], rows
    )


def cifar():
    pair = best_pair(CIFAR)
    contenders = {label: {"kind": label} for label in PUBLISHED_CIFAR} | {
        f"best fixed pair: {named(pair)}": pair,
        "paced-hfl": PACED,
    }
    contenders["hwamei"] |= {"policy": "policies/hwamei-cifar10"}
    rows = [[label, cell(CIFAR, own, PUBLISHED_CIFAR.get(label, ""))] for label, own in contenders.items()]
    write_table(PAGE, "cifar", ["Scheduler", "At 12,000 s"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (target, returns, other_fleets, budgets, splits, cifar, cnn)}
    for name in sys.argv[1:] or parts:
        parts[name]()
