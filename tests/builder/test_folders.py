import pytest
from PIL import Image, ImageDraw

from tests.builder.samples import digest, labels_by_path, manifest, write, write_classes, write_table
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
    assert set(dataset.index.split) == {"train", "validation"}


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
        (("10", "9", "8", "7"), {}, ("7", "8", "9", "10"), "grades", None),
        (("10", "2", "1"), {}, ("1", "2", "10"), "classes", None),
        (("4", "2", "0", "1"), {}, ("0", "1", "2", "4"), "grades", None),
        (("2", "0", "1"), {"classes": ("0", "1", "2")}, ("0", "1", "2"), "classes", None),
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


@pytest.mark.parametrize(
    "layouts",
    [
        ["{label}/a{n}.png", "extra/{label}/b{n}.png"],
        ["{label}/a{n}.png", "{label}_augmented/b{n}.png", "aug/c{n}.png", "to review/d{n}.png"],
        ["Original/{label}/a{n}.png", "Augmented Images/{label}/b{n}.png"],
        ["Hospital {town}/{label}/a{n}.png"],
        ["{label}/site_{town}/a{n}.png"],
        ["{digest}/{label}/a{n}.png"],
        ["study_{half}/a{n}.png", "clinic {town}/b{n}.png"],
    ],
)
def test_a_site_a_study_or_augmentations_are_no_class(images, built, layouts):
    expected = {}
    for n, label in enumerate(["cyst", "stone", "tumour"] * 8):
        parts = {"n": n, "label": label, "half": n % 2, "town": ["Leeds", "York"][n % 2], "digest": digest(n // 3)}
        expected |= {layout.format(**parts): label if "label" in layout else None for layout in layouts}
    write(images, *expected, size=(16, 16))
    assert labels_by_path(built(only_split="test")) == expected


def test_two_levels_that_could_be_the_classes_are_both_shown(images, built):
    write(images, *(f"{town}/{label}/{n}.png" for town in ("Leeds", "York") for label in "abc" for n in range(2)))
    with pytest.raises(InputError, match="--classes=Leeds,York or --classes=a,b,c"):
        built()
    assert built(classes=("a", "b", "c"), only_split="test").classes == ("a", "b", "c")


def test_a_table_that_contradicts_the_folders_is_not_followed_in_silence(images, built):
    paths = write_classes(images)
    write_table(images / "t.csv", [["file", "label"], *zip(paths, ["sick", "normal"] * 10, strict=True)])
    with pytest.raises(InputError, match=r"10 images.*--format=table"):
        built()
    assert labels_by_path(built(format="table"))[paths[0]] == "sick"


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{label}/a{n}.png", "{label}/a{n}_mask.png"),
        ("{label}/a{n}.png", "{label}/a{n}_lesion.png"),
        ("{label}/a{n}.png", "outlines/a{n}.jpg"),
        ("{label}/img_{n}.png", "{label}/seg_{n}.png"),
        ("{label}/p{n}/scan.png", "{label}/p{n}/tumour.png"),
    ],
)
def test_masks_are_left_out_and_counted(images, built, image, mask):
    for n, label in enumerate(["normal", "sick"] * 6):
        write(images, image.format(n=n, label=label), mask.format(n=n, label=label))
        drawn = Image.new("L", (64, 64))
        ImageDraw.Draw(drawn).ellipse((n, 5, 45 + n, 55), fill=255 if "jpg" in mask else n % 3)
        drawn.save(images / mask.format(n=n, label=label))
    summary = built().summary
    assert (summary["labels"], summary["left_out"]) == ({"normal": 6, "sick": 6}, {"mask": 12})
    assert len(built(keep_masks=True, only_split="test")) == 24


def test_photographs_with_a_further_word_in_their_name_are_no_masks(images, built):
    write(
        images,
        *(f"{label}/{label[0]}{n}{end}.png" for label in ("normal", "sick") for n in range(6) for end in ("", "_roi")),
    )
    assert len(built()) == 24
