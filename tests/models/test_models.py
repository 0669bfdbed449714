import keras
import numpy as np
import pytest

import kmae
from kmae.models import copy_model
from kmae.runtime import hardware
from kmae.workflows.recipes import THESIS
from tests.support import dark_and_bright, numpy, pixels, tiny_vit

DINOV3 = {"class_token": True, "registers": 2, "rotary_base": 100.0, "gated_mlp": True, "mlp_width": 24}
TASKS = {
    "cross_mae": lambda: kmae.MaskedAutoencoder(tiny_vit(precision="mixed_bfloat16")),
    "paper_mae": lambda: kmae.MaskedAutoencoder(tiny_vit(**THESIS.vit), **THESIS.mae.arguments),
    "contrastive": lambda: kmae.ContrastivePairs(tiny_vit(depth=1, **DINOV3), augmentation=None, token_drop=0.5),
    "binary": lambda: kmae.Classifier(tiny_vit(class_token=True, layer_scale=True), ["a", "b"], token_drop=0.5),
    "multiclass": lambda: kmae.Classifier(tiny_vit(depth=1, precision="mixed_float16"), 3),
    "embedder": lambda: kmae.Embedder(tiny_vit(), augmentation=keras.layers.RandomFlip()),
}


@pytest.mark.parametrize("name", [pytest.param(n, marks=[] if n == "binary" else pytest.mark.lengthy) for n in TASKS])
def test_learns_under_plain_fit_then_saves_reloads_and_goes_on(name, tmp_path):
    keras.utils.set_random_seed(0)
    model, (images, labels) = TASKS[name](), dark_and_bright(classes=16 if name == "contrastive" else 2)
    data = (images,) if "mae" in name or name == "contrastive" else (images, labels)
    model.compile(kmae.AdamW(3e-3))
    losses = model.fit(*data, batch_size=16, epochs=8, verbose=0).history["loss"]
    assert losses[-1] < 0.9 * losses[0]

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.get_config() == model.get_config()
    for theirs, ours in zip(
        loaded.weights + loaded.optimizer.variables, model.weights + model.optimizer.variables, strict=True
    ):
        np.testing.assert_array_equal(numpy(theirs), numpy(ours))
    np.testing.assert_array_equal(numpy(loaded.backbone(images)), numpy(model.backbone(images)))
    if name in ("cross_mae", "embedder"):
        assert loaded.fit(*data, batch_size=16, verbose=0).history["loss"][0] < losses[0]


def test_the_thesis_classifier_has_the_counted_size():
    vit = kmae.ViT.from_preset("vit_small", **THESIS.vit)
    assert (vit.image_shape, vit.patch_size) == ((320, 320, 3), 20)
    assert kmae.Classifier(vit, 2).count_params() == 21_844_321
    assert vit.multiply_accumulates(attention=False) + 384 == 5_575_016_832
    assert vit.multiply_accumulates() + 384 == 6_183_724_416


@pytest.mark.parametrize("kind", ["cross", "full"])
def test_the_autoencoder_sees_visible_patches_only(kind):
    mae = kmae.MaskedAutoencoder(tiny_vit(), decoder_kind=kind, normalize_targets=False)
    images = pixels()
    drawn, hidden = mae.reconstruct(images)
    assert hidden.mean() == 0.75
    np.testing.assert_array_equal(mae.reconstruct(np.where(hidden[..., None], 0, images))[0], drawn)
    assert (mae.reconstruct(np.where(hidden[..., None], images, 0))[0] != drawn).any()


def test_skipping_unused_tokens_changes_nothing():
    vit, images = tiny_vit(class_token=True), pixels()
    *_, everything = vit.through_blocks(vit.scale(vit.to_patches(images)))
    np.testing.assert_allclose(numpy(vit(images)), numpy(vit.normalized(everything))[:, 0], atol=1e-5)


def test_rotary_positions_follow_the_patches_in_any_order():
    vit, images = tiny_vit(**DINOV3), pixels()
    order = np.random.default_rng(0).permuted(np.tile(np.arange(16, dtype="int32"), (8, 1)), axis=1)
    np.testing.assert_allclose(numpy(vit(images, visible=order)), numpy(vit(images)), atol=1e-5)
    assert np.abs(numpy(vit(np.roll(images, 4, axis=1))) - numpy(vit(images))).max() > 1e-3


def test_patches_are_squares_of_the_image_and_join_again():
    vit, images = tiny_vit(channels=3), pixels(channels=3)
    patches = numpy(vit.to_patches(images))
    np.testing.assert_array_equal(patches[:, 6], images[:, 4:8, 8:12].reshape(len(images), -1))
    np.testing.assert_array_equal(numpy(vit.to_images(patches)), images)


@pytest.mark.parametrize("loss", ["reconstruction", "contrastive"])
def test_each_contrastive_loss_moves_only_its_own_network(loss):
    class OneLoss(kmae.ContrastivePairs):
        def call(self, images, training=False):
            outputs = super().call(images, training)
            silenced = ["error"] if loss == "contrastive" else ["original", "reconstruction"]
            return {name: value * 0 + 1 if name in silenced else value for name, value in outputs.items()}

    model = OneLoss(tiny_vit(depth=1), as_printed=loss == "reconstruction")
    networks = {"reconstruction": model.autoencoder, "contrastive": model.backbone}
    before = {name: network.get_weights() for name, network in networks.items()}
    model.compile(keras.optimizers.SGD(0.1))
    model.train_on_batch(pixels())
    for name, network in networks.items():
        moved = [(old != new).any() for old, new in zip(before[name], network.get_weights(), strict=True)]
        assert np.mean(moved) > 0.9 if name == loss else not any(moved)


@pytest.mark.parametrize("as_printed", [False, True])
def test_only_the_printed_method_lets_a_pair_be_matched_by_its_augmentations_tone(as_printed):
    class ShowsItsPairs(kmae.ContrastivePairs):
        def features(self, images, training):
            self.shown = numpy(images)
            return super().features(images, training)

    vit = tiny_vit(depth=1)
    model = ShowsItsPairs(vit, kmae.MaskedAutoencoder(vit, augmentation=None), as_printed=as_printed)
    model(np.full((200, 16, 16, 1), 128, "uint8"), training=True)
    tones = model.shown.mean(axis=(1, 2, 3))
    assert tones.std() > 10
    assert np.corrcoef(tones[0::2], tones[1::2])[0, 1] == pytest.approx(float(as_printed), abs=0.2)


def test_embeddings_have_length_one_and_are_float32_under_mixed_precision():
    embeddings = numpy(kmae.Embedder(tiny_vit(precision="mixed_bfloat16"))(pixels()))
    assert embeddings.dtype == np.float32
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-6)


def test_a_copy_in_another_precision_stays_close():
    model = kmae.Embedder(tiny_vit(precision="mixed_bfloat16"))
    copy = copy_model(model, "float32")
    assert {layer.compute_dtype for layer in copy._flatten_layers()} == {"float32"}
    np.testing.assert_allclose(numpy(copy(pixels())), numpy(model(pixels())), atol=0.03)


@pytest.mark.parametrize(
    ("backend", "capability", "cpu_flag", "expected"),
    [
        ("jax", 9.0, False, "mixed_bfloat16"),
        ("tensorflow", 7.5, True, "mixed_float16"),
        ("tensorflow", 6.1, True, "float32"),
        ("tensorflow", None, True, "mixed_bfloat16"),
        ("tensorflow", None, False, "float32"),
        ("jax", None, True, "float32"),
    ],
)
def test_precision_follows_the_hardware(backend, capability, cpu_flag, expected):
    assert hardware.fastest_precision(backend, capability, cpu_flag) == expected


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kmae.ViT.from_preset("vit_micro", (60, 60, 1)), "8 px do not divide an image of 60 px"),
        (lambda: kmae.ViT.from_preset("vit_huge"), "vit_huge is no folder and no published weights"),
        (lambda: kmae.Classifier(tiny_vit(), 2)(pixels(channels=3)), r"shaped \(16, 16, 1\), but got \(16, 16, 3\)"),
        (lambda: kmae.Classifier(tiny_vit(), ["only"]), "at least two classes"),
        (lambda: kmae.MaskedAutoencoder(tiny_vit(), mask_ratio=1), "mask ratio of 1"),
    ],
)
def test_a_misfit_is_named(make, message):
    with pytest.raises(kmae.InputError, match=message):
        make()


def test_vit_micro_stays_small_on_large_images():
    assert [kmae.ViT.from_preset("vit_micro", (size, size, 1), depth=1).grid[0] for size in (32, 64, 320)] == [4, 8, 8]


def test_the_guide_adds_its_heads_cross_entropy_to_the_triplet_loss():
    embedder, labels = kmae.Embedder(tiny_vit(depth=1), guide_classes=3), np.arange(9) % 3
    embedder.compile()
    kernel = np.random.default_rng(0).normal(size=(16, 3))
    embedder.guide.set_weights([kernel, np.zeros(3)])
    embeddings = numpy(embedder(pixels(9), training=True))
    guide = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)(
        np.eye(3)[labels], 4 * embeddings @ kernel
    )
    expected = float(kmae.losses.TripletSemiHardLoss()(labels, embeddings)) + float(guide)
    assert float(embedder.compute_loss(y=labels, y_pred=embeddings)) == pytest.approx(expected, rel=1e-4)
