"""Damaged and senseless input ends in a result or in a clear error, and in nothing else."""

import contextlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.builder.samples import write, write_classes
from tests.builder.test_tables import FILES, NAMES, SHAPES, save
from tfrecords_builder import BuildOptions, InputError, build, count_labels, verify

CELLS = st.sampled_from(
    [
        *(
            *NAMES[:4],
            FILES[0],
            "case_001",
            "700",
            "file",
            "label",
            "patient",
            "split",
            "path",
            "left grade",
            "right grade",
        ),
        *(
            "",
            "0",
            "1",
            "-1",
            "99",
            "1e999",
            "²",
            "٣",
            "0.5",
            "train",
            "test",
            "normal",
            "a|b",
            "[]",
            "['a']",
            '"',
            "\0",
            "/",
        ),
        *("a,b", "Image Index", "Finding Labels", "x", "is_test", "9" * 5000, "\n"),
    ]
)
KEYS = st.sampled_from(
    [*NAMES[:2], "file", "label", "data", "annotations", "result", "value", "images", "categories", "train", "columns"]
)
JSON = st.recursive(
    CELLS | st.none() | st.booleans() | st.floats() | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=20,
)
FLAGS = st.sampled_from(
    [{}, {}, {"input": ""}, {"blank": "negative"}, {"label_column": "label"}, {"format": "covidx"}, {"format": "nih"}]
)
fuzz = settings(max_examples=150)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write(path := tmp_path_factory.mktemp("fuzz"), *FILES[:12], size=(8, 8))
    return path


def count(folder, path, flags):
    with contextlib.suppress(InputError):
        assert json.dumps(count_labels(BuildOptions(**{"input": str(folder), "labels": path} | flags)))


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at, span = rng.integers(len(content) + 1), rng.choice([0, 1, 1, 5, 10**6], p=[0.3, 0.3, 0.2, 0.15, 0.05])
        content[at : at + span] = [b"", b",", b'"', b"\n", b"9", b"-", b"[", rng.bytes(1), rng.bytes(4)][
            rng.integers(9)
        ]
    return content


@fuzz
@given(st.lists(st.lists(CELLS, max_size=4), max_size=8), st.sampled_from(",; "), FLAGS)
def test_any_cells(folder, rows, separator, flags):
    (path := folder.parent / "cells.csv").write_text("\n".join(map(separator.join, rows)), encoding="utf-8")
    count(folder, path, flags)


@fuzz
@given(JSON, FLAGS)
def test_any_json(folder, document, flags):
    (path := folder.parent / "any.json").write_text(json.dumps(document))
    count(folder, path, flags)


@fuzz
@given(st.sampled_from(list(SHAPES)), st.integers(0, 10**6), FLAGS)
def test_damaged_tables(folder, shape, seed, flags):
    name, content = next(iter(SHAPES[shape].items()))
    save(path := folder.parent / name, content)
    path.write_bytes(damaged(path.read_bytes(), np.random.default_rng(seed)))
    count(folder, path, flags | {"skip_bad": True})


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    write_classes(images := tmp_path_factory.mktemp("images"), 4, size=(8, 8))
    return build(BuildOptions(images, tmp_path_factory.mktemp("dataset"), image_size=8))


@fuzz
@given(st.integers(0, 10**6))
def test_damaged_records_and_indexes(dataset, seed):
    rng, paths = np.random.default_rng(seed), sorted(dataset.path.iterdir())
    content = (path := paths[rng.integers(len(paths))]).read_bytes()
    path.write_bytes(changed := damaged(content, rng))
    try:
        verify(dataset.path, workers=1)
    except InputError:
        return
    finally:
        path.write_bytes(content)
    assert changed == content or "tfrecord" not in path.name
