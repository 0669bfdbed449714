import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

import kmae
from kmae.data.phantoms import draw_phantom
from kmae.models.weights import published
from kmae.workflows.recipes import THESIS
from tests.support import numpy

pytestmark = pytest.mark.slow


@pytest.fixture
def original(tmp_path):
    if not (python := os.environ.get("KMAE_PEER_PYTHON")):
        pytest.skip("KMAE_PEER_PYTHON does not name a Python with the peers extra")

    def run(name, images):
        np.save(tmp_path / "images.npy", images)
        script = Path(__file__).with_name("torch_references.py")
        subprocess.run([python, script, name, tmp_path / "images.npy", tmp_path / "outputs.npz"], check=True)
        return dict(np.load(tmp_path / "outputs.npz"))

    return run


def pictures(size, channels):
    rng = np.random.default_rng(0)
    return np.array([np.dstack([draw_phantom(rng, True, size) for _ in range(channels)]) for _ in range(2)])


def copy(layer, state, name):
    layer.set_weights([state[key].T for key in (f"{name}.weight", f"{name}.bias") if key in state])


def copy_transformer(owner, state, name):
    for index, block in enumerate(owner.blocks):
        attention, mlp = f"{name}.layers.{index}.0", f"{name}.layers.{index}.1.net"
        copy(block.attention_norm, state, f"{attention}.norm")
        copy(block.qkv, state, f"{attention}.to_qkv")
        copy(block.attention_output, state, f"{attention}.to_out.0")
        for layer, number in ((block.mlp_norm, 0), (block.mlp_hidden, 1), (block.mlp_output, 4)):
            copy(layer, state, f"{mlp}.{number}")
    copy(owner.norm, state, f"{name}.norm")


def test_the_paper_recipe_gives_the_outputs_of_vit_pytorch(original):
    images = pictures(320, 3)
    state = original("thesis", images)
    vit = kmae.ViT.from_preset("vit_small", precision="float32", **THESIS.vit)
    classifier, mae = kmae.Classifier(vit, 2), kmae.MaskedAutoencoder(vit, **THESIS.mae.arguments)
    embedding, decoder = vit.embedding, mae.decoder
    for number, layer in enumerate((embedding.patch_norm, embedding.projection, embedding.token_norm), 1):
        copy(layer, state, f"encoder.to_patch_embedding.{number}")
    embedding.class_token.assign(state["encoder.cls_token"].ravel())
    embedding.class_position.assign(state["encoder.pos_embedding"][0, 0])
    embedding.positions.assign(state["encoder.pos_embedding"][0, 1:])
    copy_transformer(vit, state, "encoder.transformer")
    copy(classifier.head, state, "encoder.mlp_head")
    copy(decoder.widen, state, "enc_to_dec")
    decoder.mask_token.assign(state["mask_token"])
    decoder.positions.assign(state["decoder_pos_emb.weight"][:256])
    copy_transformer(decoder, state, "decoder")
    copy(decoder.to_pixels, state, "to_pixels")

    order = state["order"].astype("int32")
    np.testing.assert_allclose(numpy(classifier.head(vit(images))), state["logits"], atol=1e-4)
    np.testing.assert_allclose(classifier.predict(images, verbose=0)[:, 1:], expit(state["logits"]), atol=1e-4)
    predicted = mae.decode(vit.to_patches(images), order[:, 192:], order[:, :192])
    np.testing.assert_allclose(numpy(predicted), state["predicted"], atol=1e-4)
    assert numpy(mae(images, order=order)).mean() == pytest.approx(state["loss"], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "size", "channels"),
    [
        (published.IMAGENET["vit_tiny"], 224, 3),
        (published.IMAGENET["vit_tiny"], 160, 1),
        (published.IMAGENET["vit_small"], 224, 3),
        (published.IMAGENET["vit_base"], 224, 3),
        ("facebook/dinov2-small", 518, 3),
        ("facebook/dinov2-small", 224, 1),
        ("timm/vit_small_patch14_reg4_dinov2.lvd142m", 224, 3),
    ],
)
def test_published_weights_give_the_originals_features(original, name, size, channels):
    images = pictures(size, channels)
    vit = kmae.ViT.from_preset(name, images.shape[1:], precision="float32")
    np.testing.assert_allclose(numpy(vit(images)), original(name, images)["features"], atol=1e-4)


def test_folders_with_unusual_settings_give_the_originals_features(original, tmp_path):
    images = pictures(32, 3)
    for name, features in original(f"folders:{tmp_path}", images).items():
        vit = kmae.ViT.from_preset(str(tmp_path / name), images.shape[1:], precision="float32")
        np.testing.assert_allclose(numpy(vit(images)), features, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("channels", [3, 1])
def test_the_published_autoencoder_draws_what_the_original_draws(original, channels):
    images, name = pictures(224, channels), "facebook/vit-mae-base"
    theirs = original(name, images)
    mae = kmae.MaskedAutoencoder.from_preset(name, images.shape[1:], precision="float32")
    vit, order = mae.backbone, theirs["order"].astype("int32")
    np.testing.assert_allclose(numpy(vit(images)), theirs["features"], atol=1e-4)
    drawn = numpy(vit.unscale(mae.redraw(vit.to_patches(images), order))) / 255
    colours = theirs["drawn"].reshape(2, 196, -1, 3) * (0.229, 0.224, 0.225) + (0.485, 0.456, 0.406)
    np.testing.assert_allclose(drawn, colours.reshape(2, 196, -1) if channels == 3 else colours.mean(axis=3), atol=2e-5)
    if channels == 3:
        assert numpy(mae(images, order=order)).mean() == pytest.approx(theirs["loss"], abs=1e-4)
