"""What a reader must know before believing a score."""

from collections.abc import Sequence

import numpy as np

from kmae.evaluation.results import Predictions, RunResults

FEW_PATIENTS = 10


def cautions(cells: Sequence[RunResults]) -> list[str]:
    found = []
    if any(cell.info.synthetic for cell in cells):
        found.append("These images are synthetic. The scores say nothing about real patients.")
    found += [f"Audit: {finding['message']}" for cell in cells for finding in cell.info.findings]
    if any(cell.test is None and cell.validation is not None for cell in cells):
        found.append(
            "There is no test split. These are validation scores, and flatter a model that was chosen on them."
        )
    found += [note for cell in cells for note in cell.info.notes]
    return list(dict.fromkeys(found))


def thin_classes(split: Predictions, name: str) -> list[str]:
    truth = split.space.one_versus_rest(split.labels)
    patients = [len(np.unique(split.groups[column == 1])) for column in truth.T]
    thin = [f"{label} ({n})" for label, n in zip(split.space.classes, patients, strict=True) if n < FEW_PATIENTS]
    if not thin:
        return []
    absent = " A class with none is left out of the averages." if 0 in patients else ""
    return [f"Classes with fewer than {FEW_PATIENTS} patients in the {name} split: {', '.join(thin)}.{absent}"]
