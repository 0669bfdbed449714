"""kmae as a contender: `model.fit` from a built dataset, with its real input pipeline and augmentation."""

import collections
from typing import Any

import kmae  # isort: skip  # starts Keras quietly

import keras

from experiments.benchmarks.cell import Cell
from kmae.data import store
from kmae.models.inference import outputs_and_labels
from kmae.runtime import hardware
from kmae.training import stages
from kmae.workflows.planning import make_draft

_EXPERIMENTS = {"mae": "mae", "contrastive": "contrastive", "triplet": "triplet"}


class Turns(keras.callbacks.Callback):
    """Makes each epoch after the first one turn."""

    def __init__(self, cell: Cell) -> None:
        super().__init__()
        self.turns = cell.turns()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model.stop_training = next(self.turns, True) is not None


def read(cell: Cell) -> None:
    if cell.contender != "in memory":
        store.CACHE_LIMIT = 0
    feed = kmae.load_dataset(cell.dataset).train(cell.batch_size)
    collections.deque(feed, maxlen=0)
    for _ in cell.turns():
        collections.deque(feed, maxlen=0)


def train(cell: Cell) -> None:
    hardware.cache_compilations()
    settings: dict[str, Any] = {"recipe": cell.contender, "backbone": cell.backbone, "paper": "thesis"}
    draft = make_draft(kmae.TrainOptions(_EXPERIMENTS.get(cell.task, "mae_bce"), cell.dataset, **settings))
    data = kmae.load_dataset(cell.dataset)
    backbone = kmae.ViT.from_preset(cell.backbone, data.image_shape, precision=cell.precision, **draft.recipe.vit)
    feed = data.train(cell.batch_size, balanced=True, min_steps=cell.steps)
    pretraining: Any = draft.stages[0]
    if cell.task in ("mae", "contrastive"):
        model = stages.pretrainer(pretraining, backbone)
    else:
        model = stages.finetuner(draft.further_tuning, backbone, data.label_space)
    if cell.task == "predict":
        outputs_and_labels(model, feed)
        for _ in cell.turns():
            outputs_and_labels(model, feed)
    else:
        model.fit(feed, epochs=10_000, callbacks=[Turns(cell)], shuffle=False, verbose=0)


if __name__ == "__main__":
    cell = Cell.from_arguments()
    (read if cell.task == "read" else train)(cell)
