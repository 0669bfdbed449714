"""A run's results on disk, in JSON, CSV and NumPy archives. docs/reports.md describes the format."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kmae.evaluation.intervals import estimate
from kmae.evaluation.predictions import predictions_table
from kmae.evaluation.results import Embeddings, Predictions, Reconstructions, RunInfo, RunResults
from kmae.evaluation.spreadsheet import write_csv
from kmae.labels import LabelSpace

FORMAT_VERSION = 1


def write_results(folder: str | Path, results: RunResults) -> dict:
    """Writes metrics.json, predictions.csv and details/, and returns the content of metrics.json."""
    folder = Path(folder)
    _write_details(folder / "details", results)
    if (test := results.test) is not None:
        table = predictions_table(test.space, test.images["path"], test.probabilities, test.decisions)
        write_csv(table, folder / "predictions.csv")
    metrics: dict = {"positive_class": None if results.final is None else results.final.space.positive_class}
    for name, split in results.splits.items():
        metrics[name] = _plain(pd.DataFrame(estimate([split]), index=["value", "low", "high"])).to_dict()
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=2), encoding="utf-8")
    return metrics


def read_results(folder: str | Path) -> RunResults:
    """Gives back what `write_results` was given."""
    details = Path(folder) / "details"
    record = json.loads((details / "results.json").read_text(encoding="utf-8"))
    if record["format_version"] > FORMAT_VERSION:
        raise ValueError(f"{folder} was written by a newer kmae (format {record['format_version']}). Upgrade kmae.")
    with np.load(details / "arrays.npz") as archive:
        arrays = dict(archive)

    def part(name: str) -> dict[str, Any]:
        return {key.removeprefix(f"{name}."): array for key, array in arrays.items() if key.startswith(f"{name}.")}

    splits = {
        name: Predictions(
            space=LabelSpace.from_record(split["space"]),
            images=pd.DataFrame(split["images"]),
            public_columns=tuple(split.get("public_columns", ())),
            **part(name),
        )
        for name, split in record["splits"].items()
    }
    embeddings, reconstructions = part("embeddings"), part("reconstructions")
    return RunResults(
        info=RunInfo(**record["info"]),
        history=pd.DataFrame(record["history"]),
        validation=splits.get("validation"),
        test=splits.get("test"),
        embeddings=Embeddings(before=embeddings.pop("before", None), **embeddings) if embeddings else None,
        reconstructions=Reconstructions(**reconstructions) if reconstructions else None,
        mistake_images=part("mistakes").get("images"),
    )


def _write_details(details: Path, results: RunResults) -> None:
    details.mkdir(parents=True, exist_ok=True)
    parts = {
        **results.splits,
        "embeddings": results.embeddings,
        "reconstructions": results.reconstructions,
    }
    arrays: dict[str, Any] = {
        f"{name}.{field}": value
        for name, part in parts.items()
        if part is not None
        for field, value in vars(part).items()
        if isinstance(value, np.ndarray)
    }
    if results.mistake_images is not None:
        arrays["mistakes.images"] = results.mistake_images
    np.savez_compressed(details / "arrays.npz", **arrays)
    record = {
        "format_version": FORMAT_VERSION,
        "info": asdict(results.info),
        "history": _plain(results.history).to_dict("list"),
        "splits": {
            name: {
                "space": asdict(split.space),
                "images": _plain(split.images).to_dict("list"),
                "public_columns": split.public_columns,
            }
            for name, split in results.splits.items()
        },
    }
    (details / "results.json").write_text(json.dumps(record), encoding="utf-8")


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    """JSON has no NaN."""
    return table.astype(object).where(table.notna(), None)
