import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import kmae
from kmae.runs.training_sample import TrainingSample, sample_arrays

PROBABILITIES = ["probability_normal", "probability_opacity"]


@pytest.fixture
def mixed_folder(phantom_folder, tmp_path):
    (folder := tmp_path / "mixed").mkdir()
    for name in ("=1+1.png", "z.png"):
        shutil.copy(phantom_folder / "normal" / "phantom00002.png", folder / name)
    (folder / "broken.png").write_bytes(b"not a picture")
    (folder / "notes.txt").write_text("no image, and not named like one")
    return folder


def test_the_original_files_give_the_runs_own_test_predictions(run, phantom_folder, tmp_path):
    counts = kmae.predict_files(run.path, phantom_folder, tmp_path / "out.csv")
    own = pd.read_csv(run.path / "predictions.csv", index_col="path")
    ours = pd.read_csv(tmp_path / "out.csv", index_col="path")
    assert (counts.scored, counts.unreadable, len(ours)) == (180, 0, 180)
    assert own["probability_opacity"].std() > 0.02
    np.testing.assert_allclose(ours.loc[own.index, PROBABILITIES], own[PROBABILITIES], atol=1e-4)
    assert ours.loc[own.index, "prediction"].tolist() == own["prediction"].tolist()
    assert (ours["prediction"] == "opacity").equals(ours["probability_opacity"] > 0.4)
    assert ours["probability_opacity"].between(0.4, 0.5).any()  # where the likeliest class would be the other one


def test_a_file_that_crashes_its_decoder_gets_a_row(predictor, mixed_folder, real_data):
    content = bytearray((real_data / "awkward" / "JPEG-LL.dcm").read_bytes())
    content[content.index(b"\xff\xc3") + 4] = 255
    (mixed_folder / "crashes.dcm").write_bytes(content)
    errors = predictor.predict(mixed_folder).set_index("path")["error"]
    assert "crashes" in errors["crashes.dcm"]
    assert errors["z.png"] == ""


def test_a_bad_file_gets_a_row_and_a_formula_stays_text(run, mixed_folder, tmp_path):
    counts = kmae.predict_files(run, mixed_folder, tmp_path / "out.csv", embeddings=True)
    table = pd.read_csv(tmp_path / "out.csv", index_col="path")
    assert (counts.scored, counts.unreadable) == (2, 1)
    assert table.index.tolist() == ["'=1+1.png", "broken.png", "z.png"]
    assert "no JPEG, PNG" in table.loc["broken.png", "error"]
    assert table.loc["broken.png"].drop("error").isna().all()
    assert table.loc["z.png"].drop("error").notna().all()


def test_arrays_lists_and_medmnist_files_are_read_like_files(predictor, phantom_folder, tmp_path):
    files = sorted((phantom_folder / "opacity").iterdir())[:3]
    arrays = np.stack([np.asarray(Image.open(file)) for file in files])
    np.savez(tmp_path / "some.npz", test_images=arrays, test_labels=np.ones((3, 1), int))
    expected = predictor.predict(iter(files))[PROBABILITIES]
    for same in (arrays, arrays[..., None].repeat(3, axis=3), tmp_path / "some.npz"):
        np.testing.assert_allclose(predictor.predict(same)[PROBABILITIES], expected, atol=1e-5)
    np.testing.assert_allclose(predictor.predict(arrays[0])[PROBABILITIES], expected[:1], atol=1e-5)


@pytest.mark.parametrize("convert", [np.int64, np.uint16, np.float32, lambda pixels: pixels / 255])
def test_low_contrast_pixels_are_the_same_image_in_any_type(predictor, phantom_folder, convert):
    dim = np.asarray(Image.open(phantom_folder / "normal/phantom00002.png")) // 4 + 90
    pd.testing.assert_frame_equal(predictor.predict(convert(dim)), predictor.predict(dim))
    with pytest.raises(kmae.InputError, match="Give pixels from 0 to 255"):
        predictor.predict((dim - dim.mean()) / dim.std())


def test_embeddings_are_the_backbones_features(run, predictor, data, phantom_folder):
    rows = data.rows("test")[:3]
    table = predictor.predict([phantom_folder / path for path in data.dataset.index["path"][rows]], embeddings=True)
    expected = run.classifier().backbone.backbone(data.store.read(rows))
    np.testing.assert_allclose(table.filter(like="embedding_"), expected, atol=1e-4)


def test_other_kinds_of_image_are_flagged_and_unseen_phantoms_are_not(run, predictor, phantom_folder):
    unseen = [phantom_folder / path for path in pd.read_csv(run.path / "predictions.csv")["path"]]
    assert predictor.predict(unseen)["unfamiliar"].mean() < 0.2
    stripes = np.tile(np.arange(96) // 6 % 2 * 255, (96, 1)).astype("uint8")
    others = [stripes, 255 - np.asarray(Image.open(unseen[0])), np.full((96, 96), 255, "uint8")]
    assert predictor.predict(others)["unfamiliar"].all()


def test_a_run_without_its_private_folder_still_predicts(run, phantom_folder, tmp_path):
    shared = shutil.copytree(run.path, tmp_path / "run", ignore=shutil.ignore_patterns("private"))
    assert kmae.predict_files(shared, phantom_folder / "unlabelled", tmp_path / "out.csv").unfamiliar is None
    table = pd.read_csv(tmp_path / "out.csv")
    assert table["unfamiliar"].isna().all() and table["prediction"].notna().all()


def test_bad_requests_say_why_and_write_nothing(run, predictor, phantom_dataset, tmp_path):
    (taken := tmp_path / "taken.csv").write_text("mine")
    with pytest.raises(kmae.InputError, match="never overwrites"):
        kmae.predict_files(run, tmp_path, taken)
    with pytest.raises(kmae.InputError, match="no image"):
        kmae.predict_files(run, tmp_path, tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == [taken] and taken.read_text() == "mine"
    for bad, why in ((tmp_path / "gone", "not exist"), (phantom_dataset.path, "kmae.evaluate"), (np.ones(3), "shape")):
        with pytest.raises(kmae.InputError, match=why):
            predictor.predict(bad)


def test_the_training_sample_is_bounded_and_keeps_rare_classes(run, data, tmp_path):
    (tmp_path / "private").mkdir()
    np.savez(tmp_path / "private/training_sample.npz", **sample_arrays(run.classifier().vit, data, most=10))
    sample, index = TrainingSample.load(tmp_path), data.dataset.index.set_index("path")
    assert sorted(sample.labels) == ["normal"] * 5 + ["opacity"] * 5
    assert sample.labels == [path.split("/")[0] for path in sample.paths]
    assert set(index["split"][sample.paths]) == {"train"}


def test_the_first_format_of_the_sample_opens_and_a_damaged_or_newer_one_says_so(tmp_path):
    def write(version):
        record = f'{{"format_version": {version}, "paths": ["a.png"], "labels": [""]}}'.encode()
        features = dict.fromkeys(["features", "validation_features"], np.ones((1, 4), "float16"))
        np.savez(
            file, record=np.frombuffer(record, "uint8"), jpegs=np.zeros(0, "uint8"), jpeg_starts=[0, 0], **features
        )

    (file := tmp_path / "private" / "training_sample.npz").parent.mkdir()
    write(1)
    assert TrainingSample.load(tmp_path).paths == ["a.png"]
    write(99)
    with pytest.raises(kmae.InputError, match="newer"):
        TrainingSample.load(tmp_path)
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(kmae.InputError, match="damaged"):
        TrainingSample.load(tmp_path)


@pytest.mark.slow
def test_the_command_scores_the_rest_and_exits_non_zero(run, mixed_folder, tmp_path):
    flags = [f"--run={run.path}", f"--input={mixed_folder}", f"--output={tmp_path / 'out.csv'}"]
    done = subprocess.run([sys.executable, "-m", "kmae.predict", *flags], capture_output=True, text=True)
    assert done.returncode == 1 and "Files not read: 1" in done.stderr and "Traceback" not in done.stderr
    assert pd.read_csv(tmp_path / "out.csv")["prediction"].notna().sum() == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_ten_times_the_files_take_no_more_memory(run, phantom_folder, tmp_path):
    Image.open(phantom_folder / "normal" / "phantom00002.png").resize((32, 32)).save(picture := tmp_path / "one.png")
    (folder := tmp_path / "all" / "0").mkdir(parents=True)
    for number in range(5000):
        (folder / f"{number}.png").hardlink_to(picture)
    for number in range(1, 10):
        folder.with_name(str(number)).symlink_to(folder)
    # Not getrusage, whose peak a child inherits from pytest.
    script = (
        "import kmae, sys\n"
        "scored = kmae.predict_files(*sys.argv[1:], embeddings=True).scored\n"
        "print(scored, int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) // 1024)"
    )
    (few, small), (many, large) = (
        map(int, subprocess.check_output([sys.executable, "-c", script, run.path, each, output]).split())
        for each, output in ((folder, tmp_path / "few.csv"), (folder.parent, tmp_path / "many.csv"))
    )
    print(f"Peak memory: {small} MB, then {large} MB")
    assert (few, many) == (5000, 50_000)
    assert large - small < 40  # MB. Keeping the decoded pixels alone would take 50.
