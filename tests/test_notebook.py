from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[1] / "experiments" / "colab.ipynb"


def test_the_notebook_is_stored_without_outputs():
    assert not any(cell.get("outputs") for cell in nbformat.read(NOTEBOOK, 4).cells)


@pytest.mark.slow
def test_the_notebook_runs_to_a_classifier_and_shows_its_results(tmp_path, monkeypatch):
    monkeypatch.setenv("KMAE_QUICK", "1")
    notebook = NotebookClient(nbformat.read(NOTEBOOK, 4), timeout=300).execute(cwd=tmp_path)
    (run,) = (tmp_path / "runs").iterdir()
    assert (run / "model.keras").is_file()
    assert pd.read_csv(run / "history.csv")["stage"].tolist() == ["pretrain"] * 2 + ["finetune"] * 2
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in each for each in shown) == 3
    assert any("<iframe" in each.get("text/html", "") and "Balanced accuracy" in each["text/plain"] for each in shown)
