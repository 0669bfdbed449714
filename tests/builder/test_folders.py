import pytest

from tests.builder.samples import labels_by_path, manifest, write, write_classes
from tfrecords_builder import InputError


@pytest.mark.parametrize(
    "layout",
    [
        "{label}/{n}.png",
        "download/images/{label}/{n}.png",
        "{label}/images/{n}.png",
        "{label}/patient{n}/study1/view.png",
        "site{half}/{label}/{n}.png",
        "chest_xray/Training/{label}/{n}.png",
        "{label}/train/{n}.png",
    ],
)
def test_class_folders_are_found_at_any_depth(images, built, layout):
    labels = {
        layout.format(label=label, n=n, half="AB"[n // 2 % 2]): label for n, label in enumerate(["NORMAL", "COVID"] * 9)
    }
    write(images, *labels)
    dataset = built()
    assert labels_by_path(dataset) == labels
    assert dataset.positive_class == "COVID"


@pytest.mark.parametrize("validation", ["val", "valid", "Validation"])
def test_given_splits_are_kept(images, built, validation):
    folders = {"train": "train", "validation": validation, "test": "TEST"}
    given = {path: split for split, name in folders.items() for path in write_classes(images, 4, prefix=f"{name}/")}
    assert {path: row["split"] for path, row in manifest(built()).items()} == given


@pytest.mark.parametrize("folder", ["unlabelled/", "Unlabeled/", "unlabelled/more/", ""])
def test_unlabelled_images_are_for_training_and_no_class(images, built, folder):
    write_classes(images)
    write(images, *(f"{folder}u{number}.png" for number in range(20)))
    dataset = built()
    assert dataset.classes == ("normal", "sick")
    assert dataset.index.split[dataset.labels == -1].tolist() == ["train"] * 20


@pytest.mark.parametrize("layout", ["{n}.png", "images/{n}.png", "patient{half}/{n}.png", "{half:04}/{n}.png"])
def test_a_set_without_labels_gets_a_validation_split(images, built, layout):
    write(images, *(layout.format(n=n, half=n // 2) for n in range(20)))
    dataset = built()
    assert (dataset.task, dataset.classes) == ("unlabelled", ())
    assert dataset.index.split.value_counts().to_dict() == {"train": 18, "validation": 2}


def test_clutter_masks_links_and_earlier_datasets_are_passed_over(images, built):
    paths = write_classes(images)
    write(images, "__MACOSX/sick/a.png", "sick/._a.png", ".cache/a.png", "sick/masks/a.png")
    (images / "sick" / "Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0")
    (images / "sick" / "loop").symlink_to(images)
    built(output=str(images / "first"))
    assert sorted(built(output=str(images / "second")).index.path) == sorted(paths)


@pytest.mark.parametrize(
    ("classes", "options", "ordered", "task", "positive"),
    [
        (("COVID", "Normal"), {}, ("Normal", "COVID"), "classes", "COVID"),
        (("0", "1"), {}, ("0", "1"), "classes", "1"),
        (("DR", "No_DR"), {}, ("No_DR", "DR"), "classes", "DR"),
        (("cat", "dog"), {"positive_class": "CAT"}, ("dog", "cat"), "classes", "cat"),
        (("10", "2", "1"), {}, ("1", "2", "10"), "grades", None),
        (("mild", "none", "bad"), {}, ("bad", "mild", "none"), "classes", None),
        (("mild", "none", "bad"), {"grades": ("none", "mild", "bad")}, ("none", "mild", "bad"), "grades", None),
        (("0", "1", "2"), {"finding": ("1", "2")}, ("not 1 or 2", "1 or 2"), "classes", "1 or 2"),
        (("1", "0", "-1"), {"grades": ("-1", "0", "1")}, ("-1", "0", "1"), "grades", None),
        (("sick",), {"only_split": "test"}, ("sick",), "classes", None),
    ],
)
def test_class_order_and_the_positive_class(images, built, classes, options, ordered, task, positive):
    write_classes(images, 4, classes)
    dataset = built(**options)
    assert (dataset.classes, dataset.task, dataset.positive_class) == (ordered, task, positive)
    assert dataset.summary["unlabelled"] == 0


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        ((), {}, "holds no JPEG"),
        ((), {"input": "nowhere"}, "nowhere does not exist"),
        (("sick",), {}, r"only one class \(sick\)"),
        (("cat", "dog"), {}, "--positive_class"),
        (("cat", "dog"), {"positive_class": "cow"}, "'cow'.*cat, dog"),
        (("a", "b", "c"), {"grades": ("a", "b")}, "a, b, c"),
        (("normal", "sick"), {"patient_pattern": "person"}, "matches no file"),
        (("normal", "sick"), {"patient_pattern": "png"}, "too few patients"),
        (("normal", "sick"), {"format": "nih"}, "--labels"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing(images, built, classes, options, message):
    write_classes(images, 3, classes)
    with pytest.raises(InputError, match=message):
        built(**options)
    assert list(images.parent.iterdir()) == [images]
