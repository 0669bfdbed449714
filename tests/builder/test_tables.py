"""Tables as they come give each image its label, or a refusal that says why not."""

import gzip
import json

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.builder.samples import digest, write, write_table
from tfrecords_builder import BuildOptions, InputError, count_labels
from tfrecords_builder.labels.task import settle_task
from tfrecords_builder.sources import list_images

CLASSES = ("cyst", "normal", "stone")
# Two eyes of each of 18 patients.
FILES = [f"case_{n // 2:03}/{700 + n // 2}_{['left', 'right'][n % 2]}.png" for n in range(36)]
NAMES = [path.partition("/")[2] for path in FILES]
LABELS = [CLASSES[n // 2 % 3] for n in range(36)]
PAIRS = list(zip(NAMES, LABELS, strict=True))
PATIENTS = list(enumerate(LABELS[::2]))


@pytest.fixture
def folder(images):
    write(images, *FILES, size=(8, 8))
    return images


def read(folder, **flags):
    """Each file's label as text, and the account."""
    options = BuildOptions(input=str(folder), **flags)
    listing = list_images(options, None)
    task, rows = settle_task(listing, options), listing.kept()
    labels = dict(zip((row.path for row in rows), map(task.describe, task.encode(rows, options)), strict=True))
    return labels, " ".join(listing.notes)


def save(path, content):
    if path.suffix == ".json":
        path.write_text(json.dumps(content))
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, content)))
    elif path.suffix == ".gz":
        path.write_bytes(gzip.compress("\n".join(map(";".join, content)).encode()))
    else:
        write_table(path, content, delimiter=" " if path.suffix == ".txt" else ",")


def studio_task(name, label):
    result = {"from_name": "question", "type": "choices", "value": {"choices": [label]}}
    return {"data": {"image": f"/data/upload/1/{digest(name)[:8]}-{name}"}, "annotations": [{"result": [result]}]}


def coco():
    return {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(NAMES)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(CLASSES)],
        "annotations": [{"image_id": n, "category_id": CLASSES.index(label)} for n, label in enumerate(LABELS)] * 2,
    }


SHAPES = {
    "one-hot": {
        "t.csv": [["image", *CLASSES], *([name, *(float(label == c) for c in CLASSES)] for name, label in PAIRS)]
    },
    "ticks": {
        "t.csv": [["image", *CLASSES], *([name, *("x" * (label == c) for c in CLASSES)] for name, label in PAIRS)]
    },
    "foreign names": {"a/b/c/t.csv": [["Bild", "Befund"], *([name[:-4], label] for name, label in PAIRS)]},
    "no header": {"t.txt": [[label, name[:-4]] for name, label in PAIRS]},
    "gzip": {"t.csv.gz": [["f", "y"], *PAIRS]},
    "other folders": {
        "t.csv": [["path", "label"], *([f"D:\\old\\{f}", c] for f, c in zip(FILES, LABELS, strict=True))]
    },
    "boxes": {"t.csv": [["file", "class", "xmin", "ymin"], *([*pair, k, k] for pair in PAIRS for k in range(2))]},
    "readers": {
        "t.csv": [
            ["file", "who", "dx"],
            *([f, k, "cyst" if k == n % 5 else c] for n, (f, c) in enumerate(PAIRS) for k in range(3)),
        ]
    },
    "both eyes": {"t.csv": [["OS", "OD", "dx"], *([*NAMES[2 * p : 2 * p + 2], c] for p, c in PATIENTS)]},
    "by folder": {"t.csv": [["Case", "Outcome"], *PATIENTS]},
    "by folder path": {"t.csv": [[f"root/case_{p:03}/", c] for p, c in PATIENTS]},
    "by name": {"t.csv": [["Patient", "Outcome"], *([700 + p, c] for p, c in PATIENTS)]},
    "by another table": {
        "a.csv": [["file", "visit_no"], *([name, f"V{n // 2}"] for n, name in enumerate(NAMES))],
        "b.csv": [["visit_no", "diagnosis"], *([f"V{p}", c] for p, c in PATIENTS)],
    },
    "two parts": {"a.csv": [["file", "label"], *PAIRS[:9]], "b.csv": [["file", "label"], *PAIRS[9:]]},
    "a list for each class": {f"{c}.txt": [[name] for name, label in PAIRS if label == c] for c in CLASSES},
    "json lines": {"metadata.jsonl": [{"file_name": name, "label": label} for name, label in PAIRS]},
    "json map": {"t.json": dict(PAIRS)},
    "json columns": {"t.json": {"file": NAMES, "label": LABELS}},
    "json classes": {"t.json": {c: [name for name, label in PAIRS if label == c] for c in CLASSES}},
    "json splits": {
        "t.json": {"train": [list(pair) for pair in PAIRS[:30]], "test": [list(pair) for pair in PAIRS[30:]]}
    },
    "coco": {"_annotations.coco.json": coco()},
    "label studio": {"project-1.json": [studio_task(*pair) for pair in PAIRS]},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_labels_and_is_named(folder, shape):
    for name, content in SHAPES[shape].items():
        save(folder / name, content)
    labels, account = read(folder)
    assert labels == dict(zip(FILES, LABELS, strict=True))
    assert all(f"Read {name}" in account for name in SHAPES[shape])


@pytest.mark.parametrize(
    "content",
    [
        [
            ["left image", "right image", "right grade", "left grade"],
            *([*NAMES[2 * p : 2 * p + 2], p % 2, p % 3] for p in range(18)),
        ],
        [["patient", "R grade", "L grade"], *([700 + p, p % 2, p % 3] for p in range(18))],
        [["patient", "eye", "grade"], *([700 + p, eye, p % n] for p in range(18) for eye, n in (("OS", 3), ("OD", 2)))],
    ],
)
def test_each_eye_gets_its_own_grade(folder, content):
    save(folder / "t.csv", content)
    assert read(folder)[0] == {path: str(n // 2 % (3 - n % 2)) for n, path in enumerate(FILES)}


@given(
    found=st.lists(st.sets(st.sampled_from(["ER+", "ER-", "Mass"]), min_size=1), min_size=27, max_size=27),
    shape=st.sampled_from(["columns", "|", "; ", "list", "boxes"]),
)
def test_findings_read_the_same_in_any_shape(tmp_path_factory, found, shape):
    found = [sorted(own) for own in [*found, *[{"ER+"}, {"ER-"}, {"Mass"}] * 2, *[{"ER+", "Mass"}] * 3]]
    pairs, every = list(zip(NAMES, found, strict=True)), ["ER+", "ER-", "Mass"]
    if shape == "columns":
        rows = [["file", *every], *([name, *(int(each in own) for each in every)] for name, own in pairs)]
    elif shape == "boxes":
        rows = [["file", "label", "x"], *([name, each, 5] for name, own in pairs for each in own)]
    else:
        rows = [["file", "label"], *([name, str(own) if shape == "list" else shape.join(own)] for name, own in pairs)]
    save(path := tmp_path_factory.getbasetemp() / "findings.csv", rows)
    assert read("", labels=path)[0] == {name: "|".join(own) for name, own in pairs}


@pytest.mark.parametrize(("training", "test"), [("Training", "TEST"), ("tr", "te"), ("development", "external test")])
def test_splits_are_known_by_their_values_in_any_table(folder, training, test):
    save(folder / "a.csv", [["file", "label"], *PAIRS])
    save(folder / "b.csv", [["patient", "Teil"], *([700 + p, test if p < 4 else training] for p in range(18))])
    splits = count_labels(BuildOptions(input=str(folder)))["splits"]
    assert {name: split["images"] for name, split in splits.items()} == {"train": 28, "test": 8}


def test_a_table_in_each_split_folder_means_that_folders_files(images):
    expected = {}
    for shift, part in enumerate(("train", "valid", "test")):
        write(images / part, *(f"{n}.png" for n in range(6)), size=(8, 8))
        save(
            images / part / "_classes.csv",
            [["filename", "label"], *([f"{n}.png", CLASSES[(n + shift) % 3]] for n in range(6))],
        )
        expected |= {f"{part}/{n}.png": CLASSES[(n + shift) % 3] for n in range(6)}
    assert read(images)[0] == expected


def test_only_visible_sheets_are_read_and_all_are_named(folder):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, pairs in (("old", zip(NAMES, LABELS[::-1], strict=True)), ("2030", PAIRS[:20]), ("2031", PAIRS[20:])):
        sheet = book.create_sheet(title)
        for line in [("file", "label"), *pairs]:
            sheet.append(line)
    book["old"].sheet_state, book.active = "hidden", 1
    book.save(folder / "t.xlsx")
    labels, account = read(folder)
    assert list(labels.values()) == LABELS
    assert all(words in account for words in ("'old', which is hidden", "sheet '2030'", "sheet '2031'"))
    book["old"].sheet_state = "visible"
    book.save(folder / "t.xlsx")
    with pytest.raises(InputError, match=r"'old'.*'2030'.*--sheets"):
        read(folder)
    assert list(read(folder, sheets=("old",))[0].values()) == LABELS[::-1]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ("bénin", "ödem")),
        ("cp1251", ("узел", "пневмония")),
        ("utf-16", ("größe", "肺炎")),
        ("utf-8", ("größe", "µ°±")),
    ],
)
def test_excels_encodings_are_read(folder, encoding, words):
    write_table(folder / "t.csv", [["file", "label"], *zip(NAMES, words * 18, strict=True)], encoding)
    assert list(read(folder)[0].values()) == list(words * 18)


def with_labels(*labels, header="label"):
    return {"t.csv": [["file", header], *zip(NAMES, (labels * 36)[:36], strict=True)]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"clinic.csv": [["Nr", "Befund"], *([f"Z{n}", n % 2] for n in range(36))]},
            r"clinic\.csv.*--format=unlabelled",
        ),
        ({"t.parquet": []}, r"t\.parquet"),
        ({"gt.txt": [[n % 2] for n in range(36)]}, r"gt\.txt"),
        ({path.replace("png", "txt"): [[0, 0.5, 0.5]] for path in FILES}, "A file for each image"),
        (
            {"t.csv": [["file", "diagnosis", "target"], *([*p, n % 2] for n, p in enumerate(PAIRS))]},
            "'diagnosis'.*12 'cyst'.*'target'",
        ),
        (
            {"t.csv": [["file", "Ash", "Lee"], *([f, n % 2, n % 2 * (n > 3)] for n, f in enumerate(NAMES))]},
            "'Ash' alone",
        ),
        (
            {
                "t.csv": [
                    ["file", "Mass", "Edema"],
                    *([f, "x" * (n % 2), "x" * (n % 3 == 0)] for n, f in enumerate(NAMES)),
                ]
            },
            "--blank",
        ),
        (with_labels(*["normal", "glaucoma"] * 17, "glacuoma", "normal"), "'glacuoma'.*misspelling of 'glaucoma'"),
        (with_labels(*["normal", "sick"] * 17, "normal, see note", "sick"), "'normal, see note'"),
        (with_labels("normal", "tumor", "tumour"), "misspelling"),
        (with_labels(0, 1, 2, 9), "'9'.*--missing=9"),
        (with_labels(0, 1, -99, 999), "99'.*--missing"),
        (with_labels(0, 1, 2, "ask Ann"), "'ask Ann'"),
        (with_labels(*(f"0,{n}" for n in range(21, 33))), "measurements.*'0,3"),
        (with_labels(*range(20, 56), header="weight"), "'weight' holds '20'"),
        (
            with_labels(*(f"small {a} in the {b} upper zone" for a in CLASSES for b in ("left", "right"))),
            "free text.*'small",
        ),
    ],
)
def test_what_is_in_doubt_is_quoted_and_refused(folder, files, message):
    for name, content in files.items():
        save(folder / name, content)
    with pytest.raises(InputError, match=message):
        read(folder)
    assert set(read(folder, format="unlabelled")[0].values()) == {""}


@pytest.mark.parametrize(
    ("labels", "flags", "expected"),
    [
        (("a", "b", "TODO", "not yet read", "?", "tbd"), {}, ["a", "b", "", "", "", ""]),
        ((0, 1, 99), {"missing": ("99",)}, ["0", "1", ""]),
        (("ileum", "ilium", "missing"), {"classes": ("ileum", "ilium", "missing")}, ["ileum", "ilium", "missing"]),
        (
            ("typical", "atypical", "CIN1", "CIN2", "stage II", "stage III"),
            {},
            ["typical", "atypical", "CIN1", "CIN2", "stage II", "stage III"],
        ),
        (("COVID-19", "covid 19", "COVID-19", "normal"), {}, ["COVID-19"] * 3 + ["normal"]),
        (("a|b", "a", ""), {"blank": "negative"}, ["a|b", "a", "(none)"]),
        (("a|b", "a", ""), {}, ["a|b", "a", ""]),
        ((1, ""), {"blank": "negative"}, ["1", "0"]),
    ],
)
def test_labels_as_they_are_meant(folder, labels, flags, expected):
    save(folder / "t.csv", with_labels(*labels)["t.csv"])
    assert list(read(folder, **flags)[0].values())[: len(labels)] == expected


def test_the_account_names_every_table_and_column_that_is_not_used(folder):
    save(
        folder / "t.csv",
        [["file", "label", "second opinion", "weight"], *([*p, n % 2, n / 7] for n, p in enumerate(PAIRS))],
    )
    save(folder / "costs.csv", [["item", "price"], ["film", 3]])
    save(folder / "sample_submission.csv", [["file", "label"], *PAIRS])
    account = read(folder)[1]
    assert all(
        word in account for word in ("second opinion", "weight", "--label_column", "costs.csv", "sample_submission.csv")
    )
    assert "costs.csv" in read(folder, labels="t.csv")[1]
