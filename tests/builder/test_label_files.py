import collections
import csv
import json

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.builder.samples import findings, labels_by_path, manifest, write, write_classes
from tfrecords_builder import BuildOptions, InputError, count_labels
from tfrecords_builder.sources import list_images


def count(path, text=None, **options):
    if text is not None:
        path.write_text(text, encoding="utf-8")
    return count_labels(BuildOptions(labels=(str(path),), **options))


def patients_among(ids):
    """An id that all of many images share is none."""
    return len(set(ids)) if len(set(ids)) > 1 or len(ids) <= 5 else None


def test_real_label_files_give_the_known_counts(real_data):
    for name, expected in json.loads((real_data / "labels" / "expected.json").read_text()).items():
        summary = count(real_data / "labels" / name, views="all")
        assert (summary["images"], summary["patients"]) == (expected["images"], expected["patients"]), name
        assert summary["marks" if "chexpert" in name else "labels"] == expected["labels"], name
        assert summary["notes"][0].endswith(f"({name.partition('/')[0]})."), name
        assert count(real_data / "labels" / name, views="all", format=name.partition("/")[0]) == summary
        if "sources" in expected:
            assert summary["sources"] == {key: n for key, n in expected["sources"].items() if key != "(none)"}
        if "frontal" in expected:
            frontal = count(real_data / "labels" / name)
            assert (frontal["images"], frontal["marks"]) == (expected["frontal"], expected["labels_frontal_only"])


@given(
    rows=st.lists(
        st.tuples(st.sampled_from(["normal", "a, b", 'say "x"', "größe", ""]), st.sampled_from(["007", "8", "1e5"])),
        min_size=1,
        max_size=70,
    ),
    separator=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    order=st.permutations(range(3)),
    header=st.sampled_from([("file", "label", "patient"), ("File Name ", "CLASS", "Patient_ID")]),
    title=st.sampled_from([[], [["Labels, 2nd export; final"], []]]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_a_table_reads_the_same_however_it_is_saved(
    tmp_path_factory, rows, separator, line_end, quoting, order, header, title, encoding
):
    path = tmp_path_factory.getbasetemp() / "table.csv"
    lines = [header, *((f"{number:04}e1", *row) for number, row in enumerate(rows))]
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator=line_end, quoting=quoting)
        writer.writerows([*title, *([line[at] for at in order] for line in lines), [], ["", "", ""]])
    summary = count(path)
    assert summary["images"] == len(rows)
    assert summary["labels"] == collections.Counter(label for label, _ in rows if label)
    assert summary["patients"] == patients_among([patient for _, patient in rows])


@given(st.lists(st.tuples(st.sampled_from(["12", "COVID 7", "COVID 8"]), st.sampled_from(["", "sirm"])), min_size=1))
def test_covidx_rows_have_three_to_five_fields(tmp_path_factory, rows):
    text = "".join(f"{patient} x({at}).PNG COVID-19 {source}\n" for at, (patient, source) in enumerate(rows))
    summary = count(tmp_path_factory.getbasetemp() / "list.txt", text)
    assert (summary["labels"], summary["patients"]) == (
        {"COVID-19": len(rows)},
        len(set(rows)) if patients_among([patient for patient, _ in rows]) else None,
    )


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About these data"])
    sheet = book.create_sheet()
    for line in [["Grades"], [], ["Bild", "Stufe", "Wer"], ["a.png", 0, 7], ["b.png", 2.0], ["c.png", None, "008"]]:
        sheet.append(line)
    sheet.merge_cells("C4:C5")
    book.save(tmp_path / "labels.xlsx")
    summary = count(tmp_path / "labels.xlsx", label_column=("stufe",), patient_column="Wer")
    assert (summary["labels"], summary["unlabelled"], summary["patients"]) == ({"0": 1, "2": 1}, 1, 2)
    options = BuildOptions(labels=tmp_path / "labels.xlsx", label_column="Stufe", patient_column="Wer")
    assert [row.patient for row in list_images(options, None).rows] == ["7", "7", "008"]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("a.png,cat\nb.png,dog\n", {"cat": 1, "dog": 1}),
        ("file,label\na,Normal\nb,normal \nc,Normal\nd,N/A\ne,unlabeled\n", {"Normal": 3}),
        ("file,label\na,1.0\nb,1\nc,0\nd,-1\n", {"0": 1, "1": 2}),
        ("file,label\na,+\nb,-\nc,\n", {"+": 1, "-": 1}),
        ("file,grade\na,None\nb,Mild\n", {"None": 1, "Mild": 1}),
        ("file,sex,has_tb\na,F,no\nb,M,yes\nc,F,no\nd,F,no\n", {"no": 3, "yes": 1}),
        ("file,Mass,Nodule\na,1,1\nb,0,1\n", {"Mass": 1, "Nodule": 2}),
        ("id,scan,label\n1,a.png,x\n1,b.png,x\n", {"x": 2}),
    ],
)
def test_tables_as_people_write_them(tmp_path, text, labels):
    assert count(tmp_path / "labels.csv", text)["labels"] == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no images"),
        ("a,b\n1,2\n", "--file_column"),
        ("file,x,y\na.png,3,4\n", "--label_column"),
        ("file,label,label\na.png,3,4\n", "two columns"),
        ("file,label\na.png,x,y\n", "row 2 has more cells"),
        ('file,label\na.png,"x\nb.png,y\nc.png,z\n', "quotation"),
        ("file,label,split\na.png,x,fold1\n", "row 2: the split 'fold1'"),
        ("file,label\n" + "".join(f"{n}.png,{n % 3}\n" for n in range(30)) + "z.png,2?\n", "row 32: the label '2\\?'"),
        ("7 a.png normal\n8 b.png normal\n9 c.p\n", "line 3"),
    ],
)
def test_an_ambiguous_table_gets_its_cause_named(tmp_path, text, message):
    with pytest.raises(InputError, match=f"labels.csv.*{message}"):
        count(tmp_path / "labels.csv", text)


def test_listed_paths_find_their_files(images, built):
    write(images, "x/a.png", "x/b.JPG", "x/deep/c.png", "y/d.png", "x/e.jpg", "x/1.2.3", "x/unlisted.png")
    listed = ["a", "B.jpg", "\\x\\deep\\c.png", "C:\\old\\y\\d.png", "./e.png", "1.2.3"]
    (images / "labels.csv").write_text("file,label\n" + "".join(f"{name},{n % 2}\n" for n, name in enumerate(listed)))
    expected = {"x/a.png": "0", "x/b.JPG": "1", "x/deep/c.png": "0", "y/d.png": "1", "x/e.jpg": "0", "x/1.2.3": "1"}
    assert labels_by_path(built()) == {**expected, "x/unlisted.png": None}


def test_a_name_that_fits_two_files_is_refused(images, built):
    write(images, "x/a.png", "y/a.png")
    (images / "labels.csv").write_text("file,label\na.png,0\n")
    with pytest.raises(InputError, match=r"x/a\.png or y/a\.png"):
        built()


def test_an_image_listed_twice_is_stored_once(images, built):
    paths = write_classes(images, classes=("files", "images"))
    lines = [f"{path},{number % 2},train" for number, path in enumerate(paths)]
    lines += [f"{paths[0]},1,train", f"{paths[1]},1,test"]
    (images / "labels.csv").write_text("\n".join(["file,label,split", *lines]))
    dataset = built()
    assert (len(dataset), labels_by_path(dataset)[paths[0]], manifest(dataset)[paths[1]]["split"]) == (20, None, "test")
    assert {"conflicting_labels", "split_leak"} <= set(findings(dataset.summary))


def test_a_table_beside_class_folders_gives_the_patients(images, built):
    paths = write_classes(images)
    (images / "labels.txt").write_text("normal\nsick\n")
    (images / "meta.csv").write_text(
        "file,patient,scanner\n" + "".join(f"{p},{n // 2},A\n" for n, p in enumerate(paths))
    )
    dataset = built()
    assert (dataset.classes, dataset.summary["patients"], dataset.extra_columns) == (
        ("normal", "sick"),
        10,
        ("scanner",),
    )


def test_two_rival_tables_are_not_chosen_between(images, built):
    write(images, "a.png")
    for label, name in enumerate(("first.csv", "second.csv")):
        (images / name).write_text(f"file,label\na.png,{label}\n")
    with pytest.raises(InputError, match=r"first\.csv, second\.csv"):
        built()


@pytest.fixture
def chexpert(images):
    lines = ["Path,Sex,Frontal/Lateral,AP/PA,Enlarged Cardiomediastinum,Edema,Support Devices"]
    for number in range(16):
        for view in ("frontal", "lateral"):
            write(images, path := f"train/patient{number:05}/study1/view1_{view}.jpg")
            lines.append(f"CheXpert-v1.0/{path},Male,{view},AP,0.0,{['1.0', '0.0', '-1.0', ''][number % 4]},1.0")
    (images / "train.csv").write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("policy", "edema"),
    [({}, [1, 0, -1, 0]), ({"uncertain": "positive", "blank": "mask"}, [1, 0, 1, -1])],
)
def test_chexpert_policies(chexpert, built, policy, edema):
    dataset = built(**policy)
    order = dataset.index.sort_values("path").index
    assert (dataset.task, dataset.summary["left_out"]) == ("multilabel", {"lateral view": 16})
    assert dataset.labels[order].tolist() == [[0, mark, 1] for mark in edema * 4]
    assert {"sex", "view"} <= set(dataset.extra_columns)
    binary = built(finding=("edema",), **policy)
    assert binary.labels[binary.index.sort_values("path").index].tolist() == edema * 4
    assert binary.positive_class == binary.classes[1] == "Edema"


def test_a_missing_chexpert_image_is_not_taken_from_another_patient(chexpert, images, built):
    (images / "train/patient00003/study1/view1_frontal.jpg").unlink()
    with pytest.raises(InputError, match=r"patient00003/study1/view1_frontal\.jpg: missing"):
        built()


def test_nih_lists_make_the_splits_and_unlisted_files_follow_their_patient(images, built):
    names = [f"{patient:08}_000.png" for patient in range(1, 21)]
    write(images, *(f"images_001/images/{name}" for name in [*names, "00000001_001.png"]))
    lines = [f"{name},{['Mass|Hernia', 'No Finding'][at % 2]},{at + 1}" for at, name in enumerate(names)]
    (images / "Data_Entry_2017.csv").write_text("\n".join(["Image Index,Finding Labels,Patient ID", *lines]))
    (images / "test_list.txt").write_text("\n".join(names[:4]))
    (images / "train_val_list.txt").write_text("\n".join(names[4:]))
    test = built().summary["splits"]["test"]
    assert test == {"images": 5, "patients": 4, "labels": {"Hernia": 2, "Mass": 2, "No Finding": 2}, "unlabelled": 1}


def test_rsna_files_are_joined_without_multiplying_rows(images, built):
    ids = [f"{number:08x}-0000-4000-8000-{number:012x}" for number in range(12)]
    write(images, *(f"stage_2_train_images/{name}.dcm" for name in ids))
    boxes = "".join(f"{name},1,2,3,4,{at % 2}\n" * 2 for at, name in enumerate(ids))
    classes = "".join(f"{name},{['Normal', 'Lung Opacity'][at % 2]}\n" * 2 for at, name in enumerate(ids))
    (images / "stage_2_train_labels.csv").write_text("patientId,x,y,width,height,Target\n" + boxes)
    (images / "stage_2_detailed_class_info.csv").write_text("patientId,class\n" + classes)
    dataset = built()
    assert (dataset.summary["labels"], dataset.extra_columns) == ({"0": 6, "1": 6}, ("class",))
    assert ((dataset.index["class"] == "Normal") == (dataset.labels == 0)).all()


def test_idrid_ids_restart_in_each_split(images, built):
    tables = []
    for shift, part in enumerate(["a. Training", "b. Testing"]):
        write(images, *(f"{part} Set/IDRiD_{number:03}.jpg" for number in range(12)))
        lines = [f"IDRiD_{number:03},{(number + shift) % 3},0" for number in range(12)]
        tables.append(images.parent / f"{part} Labels.csv")
        tables[-1].write_text("\n".join(["Image name,Retinopathy grade,Risk of macular edema", *lines]))
    dataset = built(labels=tables)
    labels = labels_by_path(dataset)
    assert (labels["a. Training Set/IDRiD_001.jpg"], labels["b. Testing Set/IDRiD_001.jpg"]) == ("1", "2")
    assert (len(dataset), dataset.summary["splits"]["test"]["images"], dataset.task) == (24, 12, "grades")


def test_a_competition_folder_is_taken_as_it_comes(images, built):
    write(images, *(f"train_images/{number:012x}.png" for number in range(15)), "test_images/t.png")
    (images / "train.csv").write_text("id_code,diagnosis\n" + "".join(f"{n:012x},{n % 3}\n" for n in range(15)))
    (images / "test.csv").write_text("id_code\nt\nnot_downloaded\n")
    (images / "sample_submission.csv").write_text("id_code,diagnosis\nt,0\n")
    test = built().summary["splits"]["test"]
    assert test["images"] > 2
    assert test["unlabelled"] == 1


@pytest.mark.parametrize(
    ("name", "columns", "task"),
    [("retinamnist", 1, "grades"), ("bloodmnist", 1, "classes"), ("chestmnist", 14, "multilabel")],
)
def test_medmnist(images, built, name, columns, task):
    rng, arrays = np.random.default_rng(0), {}
    for part, size in (("train", 30), ("val", 9), ("test", 6)):
        arrays[f"{part}_images"] = rng.integers(0, 256, (size, 28, 28, 3), np.uint8)
        arrays[f"{part}_labels"] = np.arange(size * columns).reshape(size, -1) % 3 // (1 if columns == 1 else 2)
    np.savez_compressed(images / f"{name}.npz", **arrays)
    dataset = built(input=str(images / f"{name}.npz"), image_size=28)
    test = dataset.index.query("split == 'test'").sort_values("path").index.to_numpy()
    assert (dataset.task, dataset.summary["splits"]["validation"]["images"]) == (task, 9)
    np.testing.assert_array_equal(dataset.read(test), arrays["test_images"])
    np.testing.assert_array_equal(dataset.labels[test], arrays["test_labels"].squeeze())


def test_a_pickle_in_an_npz_is_refused(images, built):
    np.savez(images / "a.npz", train_images=np.array([{}], object), train_labels=np.array([{}], object))
    with pytest.raises(InputError, match="pickle"):
        built(input=str(images / "a.npz"))
