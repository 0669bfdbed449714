"""The two files with which `tfds.builder_from_directory` loads the shards."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfrecords_builder.storage import layout
from tfrecords_builder.storage.contents import Contents
from tfrecords_builder.storage.writing import Shard


def _feature(class_name: str, **fields: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{class_name}", **fields}


def _integers(*dimensions: int) -> dict[str, Any]:
    tensor = {"dtype": "int64", "encoding": "none", "shape": {"dimensions": list(map(str, dimensions))}}
    return _feature("tensor_feature.Tensor", tensor=tensor)


def write_tfds_metadata(folder: Path, contents: Contents, shards: Sequence[Shard]) -> None:
    task, preprocessing = contents.task, contents.preprocessing
    shape = {"dimensions": list(map(str, (preprocessing.size, preprocessing.size, preprocessing.channels)))}
    features = {
        "image": _feature("image_feature.Image", image={"dtype": "uint8", "encodingFormat": "png", "shape": shape}),
        "path": _feature("text_feature.Text", text={}),
        "row": _integers(),
    }
    if task.kind == "multilabel":
        features["label"] = _integers(len(task.classes))
    elif task.classes:
        features["label"] = _feature("class_label_feature.ClassLabel", classLabel={"numClasses": len(task.classes)})
        (folder / "label.labels.txt").write_bytes("".join(f"{name}\n" for name in task.classes).encode())
    description = _feature("features_dict.FeaturesDict", featuresDict={"features": features})
    (folder / layout.TFDS_FEATURES).write_text(json.dumps(description, indent=1))

    info: dict[str, Any] = {"name": layout.NAME, "version": "1.0.0", "fileFormat": "tfrecord"}
    info["splits"] = [
        {
            "name": split,
            "numBytes": str(sum(shard.bytes for shard in shards if shard.split == split)),
            "shardLengths": [str(shard.images) for shard in shards if shard.split == split],
            "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
        }
        for split in dict.fromkeys(shard.split for shard in shards)
    ]
    if task.classes:
        info["supervisedKeys"] = {"tuple": {"items": [{"featureKey": "image"}, {"featureKey": "label"}]}}
    (folder / layout.TFDS_INFO).write_text(json.dumps(info, indent=1))
