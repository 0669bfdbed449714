"""Times cells in turns, and sets each beside its peers."""

import statistics
import sys

import pandas as pd

from experiments.benchmarks.cell import Cell, Process

_PEERS = ("thesis", "timm", "dataloader", "eager", "onnxruntime")


def race(entries: list[tuple[str, Cell]], rounds: int, peer_python: str | None) -> str:
    """For (module, cell) pairs: images a second as the median and range of the rounds, and the ratios of medians."""
    processes = [
        Process(peer_python if peer_python and cell.contender in _PEERS else sys.executable, module, cell)
        for module, cell in entries
    ]
    try:
        ready = {process: figures for process in processes if (figures := process.listen())}
        turns = [{process: process.take_turn() for process in ready} for _ in range(rounds)]
    finally:
        for process in processes:
            process.close()
    rows = []
    for process in processes:
        row: dict[str, object] = {"task": process.cell.task, "contender": process.cell.contender}
        if taken := [found for turn in turns if (found := turn.get(process))]:
            rates = [turn["rate"] for turn in taken]
            row |= {"images/s": statistics.median(rates), "slowest": min(rates), "fastest": max(rates)}
            row |= {"warm-up s": ready[process]["warm_up"], "host GB": taken[-1]["gigabytes"]}
        rows.append(row)
    table = pd.DataFrame(rows)
    for peer in _PEERS:
        if len(theirs := table[table["contender"] == peer]):
            table[f"x {peer}"] = table["images/s"] / table["task"].map(theirs.set_index("task")["images/s"])
    return table.to_string(index=False, float_format="{:,.2f}".format)
