import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^.* -m pytest$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()


@pytest.mark.slow
def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1], names)
    assert len(names["predicted"]) == len(names["data"].labelled_rows("test"))
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/scaling.md").read_text(), re.DOTALL):
        exec(re.sub(r"epochs=\d+", "epochs=1", example).replace("vit_small", "vit_micro"), names)
    assert list(tmp_path.glob("drive/finetune/checkpoint-*"))
    shutil.copytree(ROOT / "tests/fixtures/format-1/run", "run")
    shutil.copytree("phantoms/normal", "new_xrays")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1], names)
    assert names["table"]["embedding_0"].notna().all()
    assert keras.saving.load_model("model.keras").classes == ("normal", "opacity")


@pytest.mark.slow
def test_every_flag_in_the_docs_commands_exists():
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    used = {}
    for module, rest in re.findall(r"^python -m (kmae\.\w+|tfrecords_builder) (.*)", text, re.MULTILINE):
        used.setdefault(module, []).extend(shlex.split(rest))
    assert "kmae.study" in used
    for module, flags in used.items():
        flags = [flag for flag in flags if "run.flags" not in flag]
        done = subprocess.run(
            [sys.executable, "-m", module, *flags, "--only_check_args"], cwd=ROOT, capture_output=True
        )
        assert done.returncode == 0, done.stderr
