import numpy as np
import pandas as pd
import pytest

import kmae
from kmae.deployment.depths import EveryDepth, cut
from tests.support import numpy, pixels, tiny_vit


@pytest.mark.parametrize("class_token", [False, True])
def test_one_pass_gives_what_each_cut_model_gives(class_token):
    vit, images = tiny_vit(depth=3, class_token=class_token), pixels()
    rng = np.random.default_rng(0)
    vit.set_weights([weight + rng.normal(0, 0.1, weight.shape) for weight in vit.get_weights()])
    every = numpy(EveryDepth(vit)(images))
    np.testing.assert_allclose(every[:, -1], numpy(vit(images)), atol=1e-4)
    for depth in (1, 2):
        np.testing.assert_allclose(every[:, depth - 1], numpy(cut(vit, depth)(images)), atol=1e-4)


def test_a_pruned_model_is_a_run_that_scores_what_its_probe_did(run, phantom_dataset, phantom_folder, tmp_path):
    options = {"data": str(phantom_dataset.path), "tolerance": 0.9, "probes": ("svm", "knn")}
    pruning = kmae.prune_run(kmae.PruneOptions(str(run.path), str(tmp_path / "pruned"), **options))
    table = pd.read_csv(pruning.folder / "depths.csv")
    assert list(table) == ["depth", "multiply_accumulates", "logistic", "svm", "knn"]
    assert pruning.run.classifier().backbone.depth == 1
    assert table["multiply_accumulates"][0] == pruning.run.classifier().backbone.multiply_accumulates()
    assert pruning.run.metrics["validation"]["balanced_accuracy"]["value"] == pytest.approx(table["logistic"][0])
    own = pd.read_csv(pruning.folder / "predictions.csv")
    again = kmae.Predictor(pruning.run).predict([phantom_folder / path for path in own["path"]])
    np.testing.assert_allclose(again["probability_opacity"], own["probability_opacity"], atol=1e-4)


def test_no_model_is_written_where_no_cut_is_good_enough(run, phantom_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(type(run), "metrics", {"validation": {"balanced_accuracy": {"value": 1.0}}})
    pruning = kmae.prune_run(kmae.PruneOptions(str(run.path), str(tmp_path), str(phantom_dataset.path)))
    assert pruning.run is None
    assert {path.name for path in tmp_path.iterdir()} == {"depths.csv", "depths.png"}


@pytest.mark.slow
def test_further_tuning_changes_the_kept_blocks(run, phantom_dataset, tmp_path):
    options = kmae.PruneOptions(str(run.path), str(tmp_path), str(phantom_dataset.path), depth=1, epochs=1)
    tuned, whole = (each.classifier().backbone.backbone for each in (kmae.prune_run(options).run, run))
    assert tuned.depth == 1
    assert 0 < np.abs(numpy(tuned.blocks[0].qkv.kernel) - numpy(whole.blocks[0].qkv.kernel)).max() < 0.1


@pytest.mark.parametrize(
    "options, why",
    [
        ({"depth": 2}, "under the 2 blocks"),
        ({"tolerance": 1}, "One point"),
        ({"probes": ("tree",)}, "knn"),
        ({}, "--data"),
    ],
)
def test_bad_requests_say_why(run, options, why, tmp_path):
    with pytest.raises(kmae.InputError, match=why):
        kmae.prune_run(kmae.PruneOptions(str(run.path), str(tmp_path / "pruned"), **options))
    assert not list(tmp_path.iterdir())
