"""What needs no PyTorch. test_against_pytorch.py compares the outputs with the originals'."""

import numpy as np
import pytest
import safetensors.numpy

import kmae
from tests.published import WIDTH, timm_folder, transformers_folder
from tests.support import numpy, pixels

LAYER_SCALE = {f"blocks.0.ls{branch}.gamma": (WIDTH,) for branch in (1, 2)}


def load(folder):
    return kmae.ViT.from_preset(folder, (16, 16, 3), precision="float32")


def test_the_preprocessors_statistics_scale_the_pixels(tmp_path):
    mean, spread, images = np.array([0.1, 0.2, 0.3]), np.array([0.4, 0.5, 0.6]), pixels(channels=3)
    scaling = load(transformers_folder(tmp_path / "a", {"image_mean": mean.tolist(), "image_std": spread.tolist()}))
    plain = load(transformers_folder(tmp_path / "b", {"do_normalize": False, "do_rescale": False}))
    np.testing.assert_allclose(numpy(scaling(images)), numpy(plain((images / 255 - mean) / spread)), atol=1e-4)


def test_model_args_give_the_layer_scale(tmp_path):
    vit = load(timm_folder(tmp_path, LAYER_SCALE, init_values=1e-5))
    stored = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(numpy(vit.blocks[0].scales), [stored[name] for name in LAYER_SCALE])


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda folder: timm_folder(folder, {"blocks.0.attn.q_norm.weight": (4,)}), "no place for.*q_norm"),
        (lambda folder: timm_folder(folder, {"blocks.0.ls1.gamma": (WIDTH,)}), "lacks 'blocks.0.ls2.gamma'"),
        (lambda folder: timm_folder(folder, norm_layer="rmsnorm"), "model_args {'norm_layer': 'rmsnorm'}"),
        (lambda folder: timm_folder(folder, global_pool="max"), "global_pool='max'"),
        (lambda folder: timm_folder(folder, {"pos_embed": (1, 7, WIDTH)}), "positions of shape .* does not fit"),
        (lambda folder: transformers_folder(folder, hidden_act="relu"), "hidden_act='relu'"),
        (lambda folder: transformers_folder(folder, model_type="swin"), "model_type='swin'"),
    ],
)
def test_what_cannot_be_followed_is_refused(write, message, tmp_path):
    with pytest.raises(kmae.InputError, match=message):
        load(write(tmp_path))
