import base64
import dataclasses
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

from kmae.evaluation import Embeddings, RunResults, write_results, write_run_report, write_study_report
from kmae.evaluation.study import arms_of, compare_arms
from kmae.labels import LabelSpace

from .synthetic import BINARY, GRADES, MULTILABEL, run_info, run_results, simulate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning", "ignore::DeprecationWarning")
MARKUP, FORMULA = '<b>&"x', r"_$\oops{$"
AWKWARD = LabelSpace((FORMULA, MARKUP), "classes", MARKUP)


class Html(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.text, self.tags, self.links, self.figures = path.read_text("utf-8"), "", set(), [], []
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        self.links += [attributes["href"]] if tag == "a" else []
        if "src" in attributes:
            encoded = attributes["src"].removeprefix("data:image/svg+xml;base64,")
            self.figures.append(base64.b64decode(encoded, validate=True).decode())

    def handle_data(self, data):
        self.text += data


def table(folder, name):
    return pd.read_csv(folder / f"report/tables/{name}.csv")


def scored(test, **info):
    return RunResults(run_info(test.space, **info), pd.DataFrame(), None, test)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, results = tmp_path_factory.mktemp("run"), run_results(AWKWARD, skill=1.0)
    results = dataclasses.replace(results, test=dataclasses.replace(results.test, public_columns=("=view/../x",)))
    images = results.test.images
    images["=view/../x"] = np.where(images["group"] % 3, "=front", "side")
    images["remark"] = "secret_remark_" + images["group"].astype(str)
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True}):
        before = matplotlib.rcParams.copy()
        write_run_report(folder, results)
        assert matplotlib.rcParams.copy() == before
    return folder, results


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    cells = [
        run_results(AWKWARD, 80, skill, experiment=experiment, label_fraction=fraction, seed=seed)
        for experiment, skill in [("bce", 0.3), ("mae_bce", 2.0), ("triplet", 2.02)]
        for fraction in (0.1, 1.0)
        for seed in range(3)
    ]
    pretraining = replace(cells[-1], info=run_info(AWKWARD, experiment="mae"), validation=None, test=None)
    folder = tmp_path_factory.mktemp("study")
    return folder, cells, write_study_report(folder, [pretraining, *cells])


@pytest.fixture(params=["run", "study"])
def folder(request):
    return request.getfixturevalue(request.param)[0]


def test_what_is_passed_on_holds_no_image_id_or_file_name(folder):
    page, private = Html(folder / "report.html"), Html(folder / "private/patients.html")
    tables = [path.read_text("utf-8") for path in folder.glob("report/tables/*")]
    assert tables
    for text in [page.source, *page.figures, *tables]:
        assert "secret" not in text
        assert "<image" not in text
    assert not any(b"/Subtype /Image" in path.read_bytes() for path in folder.glob("report/figures/*"))
    assert "secret_file" in private.text
    assert "secret_patient" in private.text
    assert all("<image" in figure for figure in private.figures)
    assert all(b"/Subtype /Image" in path.read_bytes() for path in folder.glob("private/figures/*"))
    assert [link for link in page.links if not link.startswith("#")] == ["private/patients.html"]


def test_class_names_stay_text(folder):
    for page in Html(folder / "report.html"), Html(folder / "private/patients.html"):
        drawn = "".join(text for figure in page.figures for text in ElementTree.fromstring(figure).itertext())
        assert "b" not in page.tags
        assert all(name in page.text and name in drawn for name in AWKWARD.classes)


def test_every_table_and_figure_has_its_file(folder):
    names = re.findall(r"\w+\.(?:csv|pdf)", Html(folder / "report.html").text)
    assert {"scores.csv", "subgroups.csv", "embedding.csv", "pretraining.pdf", "fine_tuning.pdf", "tsne.pdf"} < {*names}
    for name in names:
        (path,) = folder.glob(f"report/*/{name}")
        assert b"/Type3" not in path.read_bytes()


def test_the_audit_stands_above_the_scores_once(folder):
    top, rest = Html(folder / "report.html").text.split("3 images are copies of others.")
    assert "synthetic" in top
    assert "Accuracy" not in top
    assert "Accuracy" in rest


def test_a_runs_tables_hold_its_numbers(run, tmp_path):
    folder, results = run
    test, metrics = results.test, write_results(tmp_path, results)
    row = table(folder, "scores").set_index("split").loc["test"]
    assert row[["f1", "f1_low", "f1_high"]].tolist() == pytest.approx(list(metrics["test"]["f1"].values()))
    assert (
        table(folder, "confusion")["images"].tolist() == confusion_matrix(test.labels, test.decisions).ravel().tolist()
    )
    assert table(folder, "labels_used").set_index("split")["images"].to_dict() == {"train": 100, "validation": 14}
    front = test.groups % 3 > 0
    subgroup = table(folder, "subgroups").set_index("value").loc["'=front"]
    assert subgroup["auc"] == pytest.approx(roc_auc_score(test.labels[front], test.probabilities[front, 1]))
    assert (folder / "report/figures/tsne_2_view_x.pdf").exists()


def test_a_studys_tables_hold_each_seed_and_their_spread(study):
    folder, cells, _ = study
    keys = ["experiment", "label_fraction", "seed"]
    expected = pd.DataFrame(
        {key: getattr(cell.info, key) for key in keys} | {"accuracy": np.mean(cell.test.labels == cell.test.decisions)}
        for cell in cells
    )
    pd.testing.assert_frame_equal(pd.read_csv(folder / "results.csv")[expected.columns], expected)
    summary = expected.groupby(keys[:2])["accuracy"].agg(["mean", "std"])
    np.testing.assert_allclose(table(folder, "scores")[["accuracy", "accuracy_sd"]], summary)


def test_a_study_says_which_differences_are_within_noise(study):
    folder, _, screen = study
    for text in Html(folder / "report.html").text, screen:
        assert text.count("triplet scores higher than bce.") == 2
        assert text.count("The difference between triplet and mae_bce is within noise.") == 2
    comparisons = table(folder, "comparisons")
    assert comparisons["adjusted_p"].min() == pytest.approx(6 * comparisons["p"].min())


def test_folds_are_joined_into_one_score(tmp_path):
    whole = simulate(GRADES, 45)
    cells = [scored(whole.take(np.flatnonzero(whole.groups % 3 == fold)), fold=fold) for fold in range(3)]
    write_study_report(tmp_path, cells)
    (row,) = pd.read_csv(tmp_path / "results.csv").to_dict("records")
    assert row["auc"] == pytest.approx(roc_auc_score(whole.labels, whole.probabilities, multi_class="ovr"))
    assert row["images"] == len(whole)
    assert "Out-of-fold" in Html(tmp_path / "report.html").text


def test_methods_are_compared_on_the_images_and_seeds_that_they_share():
    whole = simulate(BINARY, 60, skill=1.0)
    part = whole.take(np.arange(70)[::-1])
    cells = [scored(whole), scored(simulate(BINARY, 60), seed=1), scored(part, experiment="bce")]
    ((_, _, comparison),) = compare_arms(arms_of(cells))
    assert comparison.difference.value == 0


def test_a_pretraining_alone_gets_its_curve_and_reconstructions_quietly(tmp_path, caplog):
    caplog.set_level("INFO")
    full = run_results()
    write_run_report(tmp_path, RunResults(full.info, full.stage("pretrain"), None, None, None, full.reconstructions))
    assert {path.stem for path in tmp_path.rglob("*.pdf")} == {"pretraining", "reconstructions_triplet"}
    assert not [record for record in caplog.records if record.name.startswith("fontTools")]


@pytest.mark.parametrize("space", [GRADES, MULTILABEL])
def test_one_patient_and_a_collapsed_embedding_get_a_report_with_cautions(tmp_path, space):
    split = simulate(space, 1).take(np.zeros(6, dtype=int))
    collapsed = Embeddings(np.arange(6), np.eye(6), np.ones((6, 6)))
    write_run_report(tmp_path, RunResults(run_info(space), pd.DataFrame(), split, None, collapsed))
    text = Html(tmp_path / "report.html").text
    assert "There is no test split" in text
    assert "Classes with fewer than 10 patients" in text
    assert table(tmp_path, "embedding")["effective_rank_after"].tolist() == [0]


def test_a_fall_from_validation_to_test_is_pointed_out(tmp_path, run):
    results = replace(scored(simulate(BINARY, 100, skill=0.5)), validation=simulate(BINARY, 100, skill=4.0))
    write_run_report(tmp_path, results)
    assert "Quote the test score" in Html(tmp_path / "report.html").text
    assert "Quote the test score" not in Html(run[0] / "report.html").text
