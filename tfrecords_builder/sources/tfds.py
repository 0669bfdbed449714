"""A TensorFlow Datasets image dataset, by its folder or its name."""

from pathlib import Path
from typing import Any

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import Listing, Row


def read_tfds(options: BuildOptions, scratch: Path | None) -> Listing:
    """The encoded images are copied into `scratch`. Without it, only the labels are read."""
    try:
        import tensorflow as tf
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise InputError(f'Reading a TFDS dataset needs pip install ".[tfds]" ({error}).') from None
    try:
        if (folder := Path(options.input).expanduser()).is_dir():
            builder = tfds.builder_from_directory(folder)
        else:
            builder = tfds.builder(str(options.input))
            builder.download_and_prepare()
    except Exception as error:  # TFDS has no common type for a wrong name, a failed download or a broken folder
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot open the TFDS dataset {options.input}: {reason} Check --input.") from None

    features = builder.info.features
    supervised = builder.info.supervised_keys or (None, None)
    image_key = _feature_key(features, tfds.features.Image, options.file_column, supervised[0], options)
    label_key = _feature_key(
        features, tfds.features.ClassLabel, next(iter(options.label_column), None), supervised[1], options
    )
    if image_key is None:
        raise InputError(f"The TFDS dataset {options.input} has no image among its features: {', '.join(features)}.")
    roles = {role: getattr(options, f"{role}_column") for role in ("patient", "source")}
    roles["patient"] = roles["patient"] or next((key for key in ("patient", "patient_id") if key in features), None)
    if absent := [key for key in roles.values() if key and key not in features]:
        raise InputError(f"The TFDS dataset {options.input} has no feature {absent[0]!r}, only {', '.join(features)}.")

    listing = Listing([], has_fixed_classes=True)
    class_names = features[label_key].names if label_key else []
    try:
        for split in sorted(builder.info.splits):
            examples = builder.as_dataset(split=split, decoders={image_key: tfds.decode.SkipDecoding()})
            for number, example in enumerate(examples.as_numpy_iterator()):
                row = Row(f"{split}/{number}", split=names.split_named(split))
                if label_key and example[label_key] >= 0:
                    row.label = class_names[example[label_key]]
                row.patient, row.source = (_text(example[key]) if key else "" for key in roles.values())
                if scratch:
                    row.image = str(scratch / f"tfds-{len(listing.rows)}")
                    Path(row.image).write_bytes(example[image_key])
                listing.rows.append(row)
    except (tf.errors.OpError, NotImplementedError) as error:
        raise InputError(
            f"Cannot read the TFDS dataset {options.input}: {error}. Prepare it again as TFRecords."
        ) from None
    return listing


def _feature_key(features: Any, kind: type, given: str | None, usual: Any, options: BuildOptions) -> str | None:
    keys = [key for key, feature in features.items() if isinstance(feature, kind)]
    if given and given not in keys:
        raise InputError(f"The TFDS dataset {options.input} has no {kind.__name__} {given!r}; it has {keys}.")
    return given or (usual if usual in keys else keys[0] if keys else None)


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
