"""How soon `python -m kmae.train` reaches the best validation score of the fastest peer on the thesis's method.

Both clocks run from the start of a process, so they include imports and compilation.
"""

import json
import math
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.benchmarks.training import TrainingOptions
from tfrecords_builder import InputError


def _scores(command: list[str], metric: str, enough: float = math.inf) -> pd.Series:
    """The validation score after each epoch, by the seconds since the start, until one is `enough`."""
    began, scores = time.perf_counter(), {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            if found := re.search(rf"^finetune .*val_{metric} (\S+)", line):
                scores[time.perf_counter() - began] = float(found[1])
                if float(found[1]) >= enough:
                    process.kill()
                    break
    if not scores:
        raise InputError(f"{command[2]} failed before its first score.")
    return pd.Series(scores)


def main(options: TrainingOptions) -> None:
    import kmae
    from kmae.evaluation import headline_metric
    from kmae.workflows.planning import make_draft

    if not options.data:
        raise InputError("The headline needs real images: name a built dataset with --data.")
    data, rows = kmae.load_dataset(options.data, options.image_size), []
    recipe = make_draft(kmae.TrainOptions(data=options.data, backbone=options.backbone)).recipe  # type: ignore[arg-type]
    metric, first, second = headline_metric(data.label_space), recipe.pretraining, recipe.finetuning
    steps = math.ceil(len(data.rows("train")) / first.batch_size)
    job = {
        "backbone": options.backbone,
        "metric": metric,
        "batch_size": first.batch_size,
        "pretrain": {"epochs": max(first.epochs, math.ceil(first.min_steps / steps)), "rate": first.learning_rate},
        "finetune": {
            "epochs": second.epochs,
            "rate": second.learning_rate,
            "min_steps": second.min_steps,
        },
    }
    with tempfile.TemporaryDirectory() as scratch:
        splits = {split: data.labelled_rows(split) for split in ("train", "validation")}
        arrays = {split: data.store.read(found) for split, found in splits.items()}
        arrays |= {f"{split}_labels": data.labels[found] for split, found in splits.items()}
        np.savez(path := Path(scratch) / "arrays.npz", allow_pickle=False, **arrays)
        for seed in options.seeds:
            peer = [options.peer_python or sys.executable, "-m", "experiments.benchmarks.peer_run"]
            theirs = _scores([*peer, json.dumps(job | {"seed": seed, "arrays": str(path)})], metric)
            flags = [f"--data={options.data}", f"--backbone={options.backbone}", f"--image_size={options.image_size}"]
            flags += [f"--seed={seed}", f"--output={scratch}/{seed}"]
            ours = _scores([sys.executable, "-m", "kmae.train", *flags], metric, theirs.max())
            reached = ours.idxmax() if ours.max() >= theirs.max() else math.nan
            rows.append((seed, theirs.max(), theirs.idxmax(), ours.max(), reached, reached / theirs.idxmax()))
    table = pd.DataFrame(rows, columns=["seed", "peer's best", "peer's s", "kmae's score", "kmae's s", "time share"])
    print(f"\nTime to the peer's validation {metric}: {options.backbone}, {options.image_size} px")
    print(table.to_string(index=False, float_format="{:.3f}".format), flush=True)
