"""Compares runs with the best baseline that a CPU can give: timm's frozen ViT-S and a logistic regression.

python -m experiments.frozen_baseline --runs=run0,run1,run2 --data=dataset

The baseline learns from the same split as the runs, and the differences are paired by test patient.
"""

import dataclasses

import kmae  # isort: skip  # starts Keras quietly

from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kmae import evaluation
from kmae.evaluation.comparison import compare
from kmae.models.inference import outputs_and_labels
from kmae.models.weights import published
from tfrecords_builder.command import define_flags, from_flags, option, run_command


@dataclasses.dataclass(frozen=True)
class BaselineOptions:
    runs: tuple[str, ...] = option((), "One run for each seed.")
    data: str = option("", "A dataset of 224 px with the runs' splits.")


def main() -> None:
    options = from_flags(BaselineOptions)
    data = kmae.load_dataset(options.data, published.IMAGE_SIZE)
    tests = [found for run in options.runs if (found := evaluation.read_results(run).test)]
    paths = data.dataset.index["path"][data.labelled_rows("test")].tolist()
    if not tests or any(test.images["path"].tolist() != paths for test in tests):
        raise kmae.InputError(f"--runs must have been scored on the test split of {options.data}.")
    vit = kmae.ViT.from_preset(published.IMAGENET["vit_small"], data.image_shape)
    train, test = (outputs_and_labels(vit, feed) for feed in (data.train(shuffle=False), data.test()))
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.05, class_weight="balanced", max_iter=500))
    probabilities = probe.fit(*train).predict_proba(test[0])
    baseline = dataclasses.replace(tests[0], probabilities=probabilities, decisions=probabilities.argmax(axis=1))
    scores = evaluation.scores(baseline.space, baseline.labels, probabilities, baseline.decisions)
    for metric in [name for name in ("accuracy", "auc", "kappa", "quadratic_kappa") if name in scores]:
        value, low, high = compare(tests, [baseline] * len(tests), metric).difference
        print(f"{metric}: baseline {scores[metric]:.3f}; the runs less it, {value:+.3f} [{low:+.3f}, {high:+.3f}]")


if __name__ == "__main__":
    define_flags(BaselineOptions)
    run_command(main)
