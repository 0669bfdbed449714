import dataclasses
import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from tests.builder.samples import findings, labels_by_path, manifest, picture, write, write_classes
from tfrecords_builder import Dataset, Identities, InputError, Preprocessing, is_dataset, resize, verify
from tfrecords_builder.images import spool
from tfrecords_builder.storage import writing


def command(images, output, *flags):
    return [sys.executable, "-m", "tfrecords_builder", f"--input={images}", f"--output={output}", *flags]


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(writing, "_SHARD_PIXEL_BYTES", 5000)
    monkeypatch.setattr(spool, "_FILE_BYTES", 5000)


@pytest.mark.parametrize("options", [{}, {"fit": "pad", "compress": True}, {"fit": "crop", "channels": 1}])
def test_stored_pixels_are_what_preprocessing_loads(images, built, small_files, options):
    write_classes(images, size=(90, 50))
    write(images, "sick/large.jpg", size=(1200, 900), colour=True)
    dataset = built(**options)
    preprocessing = Preprocessing(**json.loads(json.dumps(dataclasses.asdict(dataset.preprocessing))))
    rows = np.array([*np.random.default_rng(0).permutation(len(dataset)), 3, 3])
    expected = np.stack([preprocessing.load(images / path) for path in dataset.index.path[rows]])
    assert dataset.image_shape == (32, 32, options.get("channels", 3))
    np.testing.assert_array_equal(dataset.read(rows), expected)
    np.testing.assert_array_equal(dataset.read(rows, size=20), [resize(image, 20) for image in expected])


def test_a_few_coloured_images_do_not_make_a_colour_dataset(images, built):
    for path in write_classes(images, 30):
        picture(path).convert("RGB").save(images / path)
    write(images, "sick/tinted.png", colour=True)
    dataset = built()
    assert dataset.image_shape[2] == 1
    assert "colour_dropped" in findings(dataset.summary)
    assert built(Preprocessing(16, channels=3)).read([0]).shape == (1, 16, 16, 3)


@pytest.mark.parametrize("task", ["classes", "multilabel", "unlabelled"])
def test_tfds_loads_the_same_images_and_labels(images, built, small_files, task):
    tfds = pytest.importorskip("tensorflow_datasets")
    paths = write_classes(images, colour=task == "classes")
    write(images, "unlabelled/é.png")
    if task == "multilabel":
        lines = [f"{path},{number % 2},{number % 3 - 1}" for number, path in enumerate(paths)]
        (images / "labels.csv").write_text("\n".join(["file,a,b", *lines]))
    dataset = built(**{"multilabel": {"label_column": ("a", "b")}, "unlabelled": {"format": task}}.get(task, {}))
    builder, seen = tfds.builder_from_directory(dataset.path), []
    assert dataset.task == task
    for split in builder.info.splits:
        for example in builder.as_dataset(split=split).as_numpy_iterator():
            seen.append(row := example["row"])
            assert (example["path"].decode(), split) == (dataset.index.path[row], dataset.index.split[row])
            np.testing.assert_array_equal(example["image"], dataset.read([row])[0])
            np.testing.assert_array_equal(example.get("label", -1), dataset.labels[row])
    assert sorted(seen) == list(range(21))
    assert task != "classes" or builder.info.features["label"].names == ["normal", "sick"]


def test_a_tfds_dataset_is_a_source(tmp_path, built, monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets")
    pixels = np.stack([np.asarray(picture(str(number), (32, 32), colour=True)) for number in range(16)])
    features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["sick", "normal"])}

    class Tiny(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            return {"train": self._generate_examples(range(12)), "test": self._generate_examples(range(12, 16))}

        def _generate_examples(self, numbers):
            return ((number, {"image": pixels[number], "label": number % 2}) for number in numbers)

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    source = Tiny(data_dir=tmp_path / "tfds")
    source.download_and_prepare()
    dataset = built(input=source.data_dir)
    stored = dict(zip(map(bytes, dataset.read(np.arange(16))), labels_by_path(dataset).values(), strict=True))
    assert stored == {bytes(image): ["sick", "normal"][number % 2] for number, image in enumerate(pixels)}
    assert dataset.summary["splits"]["test"]["images"] == 4


def test_the_seed_decides_the_bytes_and_the_workers_do_not(images, built):
    write_classes(images, 30)
    one, many, other = built(workers=1), built(workers=7), built(seed=1)
    for path in one.path.iterdir():
        assert path.suffix in (".html", ".npz") or path.read_bytes() == (many.path / path.name).read_bytes()
    assert set(one.index.query("split == 'test'").path) != set(other.index.query("split == 'test'").path)
    assert np.count_nonzero(np.diff(one.labels)) > 15  # the classes are mixed


def test_all_bad_images_are_listed_at_once(images, built):
    paths = write_classes(images)
    (images / "labels.csv").write_text(
        "file,label\ngone.png,sick\n" + "".join(f"{p},{p.split('/')[0]}\n" for p in paths)
    )
    (images / paths[0]).write_bytes(b"")
    (images / paths[-1]).write_bytes((images / paths[-1]).read_bytes()[:200])
    with pytest.raises(InputError, match=f"(?s)gone.png: missing.*{paths[0]}.*empty.*{paths[-1]}.*--skip_bad"):
        built()
    dataset = built(skip_bad=True)
    assert {path for path, row in manifest(dataset).items() if row["left_out"]} == {"gone.png", paths[0], paths[-1]}
    assert len(dataset) == 18


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("pattern", "damage", "check"),
    [
        ("*test.tfrecord*", lambda path: path.unlink(), Dataset),
        ("*test.tfrecord*", lambda path: path.write_bytes(path.read_bytes()[:-1]), Dataset),
        ("*test.tfrecord*", flip_a_bit, verify),
        ("summary.json", lambda path: path.write_text(path.read_text().replace('"sick": ', '"sick": 1')), verify),
        ("manifest.csv", lambda path: path.write_text("path,split\n"), verify),
        ("thumbnails.bin", lambda path: path.write_bytes(path.read_bytes()[:-9]), verify),
        ("dataset_info.json", lambda path: path.unlink(), verify),
    ],
)
def test_damage_is_found_and_named(images, built, pattern, damage, check):
    write_classes(images)
    dataset = built()
    assert len(verify(dataset.path)) == 20
    damage(path := next(dataset.path.glob(pattern)))
    with pytest.raises(InputError, match=path.name):
        check(dataset.path)


def test_a_newer_format_is_refused(images, built):
    write_classes(images)
    folder = built().path
    (folder / "summary.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="format version 99"):
        Dataset(folder)


def test_an_existing_folder_is_never_overwritten(images, built):
    paths = write_classes(images)
    with pytest.raises(InputError, match="already exists"):
        built(output=str(images))
    assert all((images / path).exists() for path in paths)


def test_a_killed_build_leaves_no_dataset_and_the_next_one_clears_up(images, built, tmp_path):
    write_classes(images, 50)
    with subprocess.Popen(command(images, tmp_path / "out", "--image_size=1500"), stderr=subprocess.DEVNULL) as process:
        while not any(tmp_path.glob(".out*/spool-0")) and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert any(tmp_path.glob(".out*"))
    assert not any(map(is_dataset, tmp_path.rglob("*")))
    built(output=str(tmp_path / "out"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["input", "out"]


def test_running_out_of_room_leaves_nothing(images, tmp_path):
    resource = pytest.importorskip("resource")
    write_classes(images)
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))  # noqa: E731
    result = subprocess.run(command(images, tmp_path / "out"), capture_output=True, text=True, preexec_fn=limit)
    assert result.returncode == 1
    assert "no room" in result.stderr
    assert "Traceback" not in result.stderr
    assert list(tmp_path.iterdir()) == [images]


def test_the_command_needs_no_tensorflow(images, tmp_path):
    write_classes(images)
    code = "import runpy, sys; sys.modules.update(tensorflow=None, keras=None, kmae=None); "
    code += "runpy.run_module('tfrecords_builder', run_name='__main__')"

    def run(*flags):
        arguments = [sys.executable, "-c", code, *command(images, tmp_path / "out", *flags)[3:]]
        return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout

    assert json.loads(run("--dry_run"))["labels"] == {"normal": 10, "sick": 10}
    assert "missing_patient_ids" in run()
    assert "intact: 20 images" in run("--verify")


def test_overlaps_are_copies_patients_and_their_groups(images, built, tmp_path):
    def make(rows, **options):
        shutil.rmtree(images)
        images.mkdir()
        for name, (content, size, *_) in rows.items():
            picture(content, size).save(images / name)
        lines = [f"{name},{patient},{source}" for name, (_, _, patient, source) in rows.items()]
        (images / "people.csv").write_text("\n".join(["file,patient,source", *lines]))
        return built(only_split="test", **options)

    first = make(
        {
            "secret.png": ("a", (64, 64), "secret", "x"),
            "b.png": ("b", (64, 64), "0013", "x"),
            "c.png": ("i", (64, 64), "ward", "x"),
            "d.png": ("j", (64, 64), "7001234", "x"),
        }
    )
    Identities.join([first.identities([0]), first.identities([1, 2, 3])]).save(tmp_path / "seen")
    assert b"secret" not in (tmp_path / "seen").read_bytes()
    second = make(
        {
            "yes copy.jpg": ("a", (200, 150), "p", "y"),
            "yes same group.png": ("c", (64, 64), "p", "y"),
            "yes same patient.png": ("d", (64, 64), "secret", "X"),
            "yes no source.png": ("e", (64, 64), "13", ""),
            "no other source.png": ("f", (64, 64), "ward", "y"),
            "yes long id.png": ("h", (64, 64), "7001234", "y"),
            "no patient.png": ("g", (64, 64), "", ""),
        },
        image_size=48,
        fit="pad",
    )
    assert (
        second.overlaps(Identities.load(tmp_path / "seen")).tolist() == second.index.path.str.startswith("yes").tolist()
    )
    assert not second.overlaps(Identities.join([])).any()
