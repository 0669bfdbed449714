import csv
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from kmae.evaluation import RunResults, format_table, read_results, write_results

from .synthetic import BINARY, GRADES, MULTILABEL, run_info, run_results


def assert_same(actual, expected):
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True, check_column_type=False)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif hasattr(expected, "__dict__"):
        for field, value in vars(expected).items():
            assert_same(getattr(actual, field), value)
    else:
        assert actual == expected


@pytest.mark.parametrize("space", [BINARY, GRADES, MULTILABEL])
def test_results_come_back_as_written(tmp_path, space):
    results = run_results(space)
    results.test.images["study"] = np.resize(["00000013", "1234e5678901", "NA", "é"], len(results.test))
    results.test.images["age"] = np.resize([61.5, np.nan], len(results.test))
    write_results(tmp_path, results)
    assert_same(read_results(tmp_path), results)


def test_results_with_parts_missing_come_back_as_written(tmp_path):
    full = run_results()
    evaluation = RunResults(full.info, pd.DataFrame(), None, full.test, replace(full.embeddings, before=None))
    pretraining = RunResults(full.info, full.stage("pretrain"), None, None, reconstructions=full.reconstructions)
    for name, results in [("evaluation", evaluation), ("pretraining", pretraining)]:
        write_results(tmp_path / name, results)
        assert_same(read_results(tmp_path / name), results)
    assert not (tmp_path / "pretraining/predictions.csv").exists()


def test_metrics_json_holds_null_where_a_metric_is_undefined(tmp_path):
    test = run_results().test
    healthy = test.take(np.flatnonzero(test.labels == 1))
    metrics = write_results(tmp_path, RunResults(run_info(BINARY), pd.DataFrame(), test, healthy))
    assert json.loads((tmp_path / "metrics.json").read_text(), parse_constant=pytest.fail) == metrics
    assert list(metrics) == ["positive_class", "validation", "test"]
    assert metrics["test"]["auc"] == {"value": None, "low": None, "high": None}
    accuracy = metrics["validation"]["accuracy"]
    assert accuracy["low"] < accuracy["value"] == np.mean(test.labels == test.decisions) < accuracy["high"]
    table = format_table(metrics)
    assert f"{accuracy['value']:.3f} [" in table
    assert "n/a" in table
    assert "COVID" in table


def test_predictions_csv_keeps_a_formula_as_text(tmp_path):
    results = run_results()
    results.test.images.loc[0, "path"] = "=1+1.png"
    write_results(tmp_path, results)
    header, first, *_ = csv.reader((tmp_path / "predictions.csv").read_text().splitlines())
    assert header == ["path", "prediction", "probability_COVID", "probability_Normal"]
    assert first[:2] == ["'=1+1.png", BINARY.classes[results.test.decisions[0]]]
    assert float(first[2]) == results.test.probabilities[0, 0]


def test_results_of_a_later_format_are_refused(tmp_path):
    write_results(tmp_path, run_results())
    record = tmp_path / "details/results.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match="newer kmae"):
        read_results(tmp_path)
