import subprocess
import sys

import keras
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import kmae
from kmae.data.phantoms import draw_phantom
from kmae.deployment.heat_map import heat_map
from kmae.deployment.readout import Readout

SIDE, PATCH = 32, 4


def phantom_and_lesion(seed):
    """One seed draws one anatomy, so the lesion is where the sick phantom is brighter than its healthy twin."""
    sick, healthy = (draw_phantom(np.random.default_rng(seed), opacity, SIDE) for opacity in (True, False))
    excess = sick - np.polyval(np.polyfit(healthy.ravel(), sick.ravel(), 1), healthy)
    return sick[..., None], np.unravel_index(gaussian_filter(excess, 1.5).argmax(), excess.shape)


def new_classifier():
    vit = kmae.ViT((SIDE, SIDE, 1), PATCH, width=32, depth=2, heads=1, precision="float32")
    return kmae.Classifier(vit, ["normal", "opacity"], augmentation=None, token_drop=0.25)


def heat_maps(classifier, images):
    readout = Readout(classifier)
    return np.stack([heat_map(readout, image, 1) for image in images])


def share_on_the_lesion(maps, lesions):
    peaks = [(np.array(np.unravel_index(each.argmax(), each.shape)) + 0.5) * PATCH - 0.5 for each in maps]
    return np.mean(np.linalg.norm(np.subtract(peaks, lesions), axis=1) <= PATCH)


@pytest.mark.slow
def test_heat_maps_find_the_lesion_and_random_weights_destroy_them():
    keras.utils.set_random_seed(0)
    rng, labels = np.random.default_rng(1000), np.arange(3200) % 2
    trained = new_classifier()
    trained.compile(kmae.AdamW(4e-3))
    trained.fit(np.stack([draw_phantom(rng, sick, SIDE) for sick in labels])[..., None], labels, 32, 6, verbose=0)
    images, lesions = zip(*map(phantom_and_lesion, range(20)), strict=True)
    maps, random_maps = heat_maps(trained, images), heat_maps(new_classifier(), images)
    found, by_chance = share_on_the_lesion(maps, lesions), share_on_the_lesion(random_maps, lesions)
    likeness = np.mean([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(maps, random_maps, strict=True)])
    print(f"On the lesion: {found:.0%}; with random weights: {by_chance:.0%}; correlation: {likeness:.2f}")
    assert found >= 0.8 and by_chance <= 0.3 and abs(likeness) < 0.3


def test_a_training_image_is_its_own_nearest_neighbour(predictor, data, phantom_folder, tmp_path):
    row = data.labelled_rows("train")[3]
    path = data.dataset.index["path"][row]
    explanation = kmae.explain_image(predictor, phantom_folder / path, neighbours=4)
    nearest = explanation.neighbours.iloc[0]
    assert (nearest["path"], nearest["label"], len(explanation.neighbours)) == (path, path.split("/")[0], 4)
    assert np.abs(explanation.thumbnails[0].astype(int) - data.store.read(np.array([row]))[0]).mean() < 6
    explanation.save(tmp_path / "why.png")
    assert np.asarray(Image.open(tmp_path / "why.png")).std() > 10
    with pytest.raises(kmae.InputError, match="never overwrites"):
        explanation.save(tmp_path / "why.png")


def test_what_speaks_for_one_of_two_classes_speaks_against_the_other(predictor):
    image = draw_phantom(np.random.default_rng(0), True)
    normal, opacity = (kmae.explain_image(predictor, image, name, 0) for name in ("normal", "opacity"))
    assert np.abs(opacity.heat).max() > 0.01
    np.testing.assert_allclose(normal.heat, -opacity.heat, atol=1e-6)
    assert opacity._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(kmae.InputError, match="Choose from normal, opacity"):
        kmae.explain_image(predictor, image, "covid")


@pytest.mark.slow
def test_the_command_draws_a_name_that_looks_like_mathematics(run, tmp_path):
    Image.fromarray(draw_phantom(np.random.default_rng(0), True)).save(tmp_path / "$x_^$.png")
    flags = [f"--run={run.path}", "--input=$x_^$.png", "--output=why.svg"]
    subprocess.run([sys.executable, "-m", "kmae.explain", *flags], cwd=tmp_path, check=True)
    assert "$x_^$.png</text>" in (tmp_path / "why.svg").read_text()
