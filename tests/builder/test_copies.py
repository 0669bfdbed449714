import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from scipy.sparse.csgraph import connected_components

from experiments.benchmarks.copies import CHANGES, measure
from kmae.data.phantoms import draw_phantom
from tests.builder.samples import digest, manifest, picture
from tfrecords_builder import Identities, find_images, verify
from tfrecords_builder.components import connect
from tfrecords_builder.images.fingerprints import BITS
from tfrecords_builder.splitting.likeness import MAX_DIFFERING_BITS, alike_pairs


def detailed(name):
    """Coarse shapes and fine detail, as photographs have."""
    fine = np.random.default_rng(list(name.encode())).integers(0, 255, (48, 48), np.uint8)
    return Image.blend(picture(name, (144, 144)), Image.fromarray(fine).resize((144, 144), Image.BICUBIC), 0.3)


def sets_of(dataset):
    return dataset.index.groupby("group").path.agg(frozenset).tolist()


def test_the_search_finds_what_comparing_all_pairs_finds():
    rng = np.random.default_rng(0)
    bits = rng.random((500, BITS)) < 0.3  # as alike as different chest X-rays are
    noisy = [bits[:100] ^ (rng.random(bits[:100].shape) < share) for share in (0, 0.05, 0.13, 0.25)]
    prints = np.packbits(np.concatenate([bits, *noisy]), axis=1).view("<u8")
    near = np.array([np.bitwise_count(one ^ prints).sum(axis=1) <= MAX_DIFFERING_BITS for one in prints])
    expected, found = connected_components(near)[1], connect(900, *alike_pairs(prints, np.arange(900)).T)
    assert len(set(expected)) == 600
    np.testing.assert_array_equal(found[:, None] == found, expected[:, None] == expected)


def test_all_versions_of_a_picture_form_one_group(images, built):
    rng, expected = np.random.default_rng(0), []
    for number in range(12):
        original = detailed(str(number))
        turned = original.rotate(11, Image.BILINEAR)
        # Two pairs of exact mirror images, each of which is the other's closest copy.
        versions = [original, ImageOps.mirror(original), turned, ImageOps.mirror(turned)]
        versions += [change(original, rng) for change in CHANGES.values()]
        expected.append(frozenset(f"{digest(number, at)}.png" for at in range(len(versions))))
        for at, version in enumerate(versions):
            version.save(images / f"{digest(number, at)}.png")
    assert set(sets_of(built(only_split="test"))) == set(expected)


def hazy(rng):
    outline = Image.new("L", (200, 200))
    ImageDraw.Draw(outline).ellipse((15, 5, 185, 195), fill=255)
    haze = np.asarray(Image.fromarray(rng.integers(90, 140, (3, 3), np.uint8)).resize((200, 200), Image.BICUBIC))
    return (haze + rng.normal(0, rng.choice([0, 1, 3]), haze.shape)) * (np.asarray(outline) > 0)


def striped(rng):
    return 120 + 50 * np.sin(np.arange(64) * 0.6) + rng.normal(0, 8, (64, 64))


@pytest.mark.parametrize(("draw", "count"), [(hazy, 12), (striped, 100), (lambda rng: draw_phantom(rng, False), 200)])
def test_pictures_that_only_look_alike_are_not_copies(images, built, draw, count):
    rng = np.random.default_rng(0)
    for number in range(count):
        Image.fromarray(draw(rng).astype(np.uint8)).save(images / f"phantom{number:05}.png")
    assert len(sets_of(built(only_split="test"))) == count


def test_altered_copies_are_found_in_another_dataset(images, built, tmp_path):
    rng = np.random.default_rng(0)
    for folder in ("first", "second"):
        (images / folder).mkdir()
    for number, change in enumerate(list(CHANGES.values()) * 3):
        detailed(str(number)).save(images / "first" / f"{digest(number)}.png")
        change(detailed(str(number)), rng).save(images / "second" / f"yes{digest(number)}.jpg")
        detailed(f"new {number}").save(images / "second" / f"no{digest(number)}.jpg")
    first, second = (built(input=str(images / name), only_split="test") for name in ("first", "second"))
    first.identities(np.arange(len(first))).save(tmp_path / "seen")
    assert (
        second.overlaps(Identities.load(tmp_path / "seen")).tolist() == second.index.path.str.startswith("yes").tolist()
    )
    assert first.overlaps(second.identities(np.arange(len(second)))).all()


def test_a_folder_of_copies_from_the_classes_is_no_class(images, built):
    for number in range(16):
        for folder, image in (
            (["normal", "sick"][number % 2], detailed(str(number))),
            ("more", detailed(str(number)).rotate(90)),
        ):
            (images / folder).mkdir(exist_ok=True)
            image.save(images / folder / f"{digest(folder, number)}.png")
    dataset = built()
    assert (dataset.classes, dataset.summary["unlabelled"], len(sets_of(dataset))) == (("normal", "sick"), 16, 16)


@pytest.mark.slow
def test_resized_copies_of_real_x_rays_are_found(real_data, images, built):
    rng = np.random.default_rng(0)
    for number, path in enumerate([*find_images(real_data / "covid"), *find_images(real_data / "pneumonia")][::10]):
        original = Image.open(path).convert("L")
        original.save(images / f"{digest(number)}.png", compress_level=0)
        resized = original.resize(tuple(rng.integers(96, 513, 2)), Image.Resampling(rng.integers(6)))
        resized.save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(40, 96)))
        (images / f"{digest(number, 'copy')}.jpg").write_bytes(file.getvalue())
    rows = manifest(built(only_split="test", group_by_name=False))
    pairs = [(rows[f"{digest(n)}.png"], rows[f"{digest(n, 'copy')}.jpg"]) for n in range(len(rows) // 2)]
    assert np.mean([first["group"] == second["group"] for first, second in pairs]) >= 0.99


@pytest.mark.slow
@pytest.mark.parametrize("name", ["blood", "breast", "chest", "knee", "retina"])
def test_altered_copies_of_real_images_are_found(real_data, name):
    found, merged, distinct = measure(real_data / "suite" / name / "images", count=400)
    assert np.mean(list(found.values())) >= 0.97
    assert name == "breast" or merged <= 2 < distinct  # its frames of one examination are copies


def test_the_stored_dataset_of_format_2_still_recognises_its_pictures(images, built):
    """The fixture is never regenerated: stored landmarks have to match those of later versions."""
    stored = verify(Path(__file__).parents[1] / "fixtures/dataset-format-2")
    for number, pixels in enumerate(stored.read(np.arange(len(stored)))):
        Image.fromarray(np.rot90(pixels[:, ::-1, 0], number)).save(images / f"{digest(number)}.png")
    training = np.flatnonzero(stored.index["split"] == "train")
    copies = built(only_split="test")
    found = copies.index.path[copies.overlaps(stored.identities(training))]
    assert set(found) == {f"{digest(number)}.png" for number in training.tolist()}
