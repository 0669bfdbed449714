"""Deep and unusual files come out as a viewer shows them."""

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from tests.builder.samples import picture, write_dicom
from tfrecords_builder import Preprocessing, read_image

GREY = np.asarray(picture("grey", (48, 48)))
STRETCHED = (GREY - GREY.min()) / np.ptp(GREY) * 255
DEEP = GREY.astype(np.uint16) * 16


def shown(path):
    return read_image(path)[..., 0].astype(float)


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def table(descriptor, data):
    dataset = pydicom.Dataset()
    dataset.add_new("LUTDescriptor", "US", descriptor)
    dataset.add_new("LUTData", "OW", data)
    return [dataset]


@pytest.mark.parametrize(
    ("bits", "entries"),
    [(8, (np.arange(4096) // 16).astype(kind)) for kind in ("u1", "<u2")] + [(16, np.arange(4096, dtype="<u2"))],
)
def test_a_lookup_table_fills_the_screen_whatever_it_declares(images, bits, entries):
    path = write_dicom(images / "a.dcm", DEEP, VOILUTSequence=table([4096, 0, bits], entries.tobytes()))
    np.testing.assert_allclose(shown(path), GREY, atol=1)


@pytest.mark.parametrize(
    "tags",
    [
        {"RescaleSlope": None, "RescaleIntercept": None},
        {"VOILUTSequence": table(None, None), "ModalityLUTSequence": []},
        {"VOILUTFunction": "", "PixelPaddingValue": None, "NumberOfFrames": None},
    ],
)
def test_an_empty_tag_is_an_absent_one(images, tags):
    header = pydicom.dcmread(path := write_dicom(images / "a.dcm", DEEP, WindowCenter=2048, WindowWidth=4096))
    for name, value in tags.items():
        header.add_new(name, "US" if "Padding" in name else pydicom.datadict.dictionary_VR(name), value)
    header.save_as(path)
    np.testing.assert_allclose(shown(path), GREY, atol=1)


@pytest.mark.parametrize("group", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
def test_an_enhanced_object_has_its_window_in_the_functional_groups(images, group):
    macros = item(
        FrameVOILUTSequence=[item(WindowCenter=1000, WindowWidth=2000)],
        PixelValueTransformationSequence=[item(RescaleSlope=2, RescaleIntercept=-3000)],
    )
    path = write_dicom(images / "a.dcm", DEEP, **{group: [macros]})
    np.testing.assert_allclose(shown(path), np.clip((DEEP * 2.0 - 3000) / 1999, 0, 1) * 255, atol=1)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_windows_agree_with_pydicoms(images, function):
    path = write_dicom(images / "a.dcm", DEEP, WindowCenter=1500, WindowWidth=900, VOILUTFunction=function)
    expected = pydicom.pixels.apply_windowing(DEEP, pydicom.dcmread(path)) / 4095 * 255
    np.testing.assert_allclose(shown(path), expected, atol=1)


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize("padding", [(60000, 60000), (50000, 60000), (0, 0)])
def test_padding_is_black_and_takes_no_contrast(images, photometric, padding):
    stored = np.pad(DEEP + 9000, 10, constant_values=padding)
    header = pydicom.dcmread(path := write_dicom(images / "a.dcm", stored, photometric, bits=16))
    for name, value in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), set(padding), strict=False):
        header.add_new(name, "US", value)
    header.save_as(path)
    np.testing.assert_allclose(shown(path), np.pad(255 - STRETCHED if "1" in photometric else STRETCHED, 10), atol=1)


@pytest.mark.parametrize("syntax", [pydicom.uid.JPEGExtended12Bit, pydicom.uid.HTJ2KLossless])
def test_12_bit_jpeg_and_htj2k_are_decoded(images, syntax):
    header = pydicom.dcmread(path := write_dicom(images / "a.dcm", DEEP, WindowCenter=2048, WindowWidth=4096))
    is_jpeg = syntax == pydicom.uid.JPEGExtended12Bit
    if not is_jpeg and not hasattr(imagecodecs, "htj2k_encode"):
        pytest.skip("this imagecodecs cannot write HTJ2K")
    stream = (
        imagecodecs.jpeg8_encode(DEEP, 100, bitspersample=12)
        if is_jpeg
        else imagecodecs.htj2k_encode(DEEP, reversible=True)
    )
    header.file_meta.TransferSyntaxUID, header.PixelData = syntax, pydicom.encaps.encapsulate([bytes(stream)])
    header["PixelData"].VR, header["PixelData"].is_undefined_length = "OB", True
    header.save_as(path)
    np.testing.assert_allclose(shown(path), GREY, atol=2)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: path.write_bytes(imagecodecs.jpeg8_encode(DEEP, 100, bitspersample=12)),
        lambda path: path.write_bytes(imagecodecs.jpeg2k_encode(GREY, codecformat="j2k")),
        lambda path: tifffile.imwrite(path, (GREY / 255).astype("f2")),
        lambda path: tifffile.imwrite(path, (GREY / 255).astype("f4")),
        lambda path: tifffile.imwrite(path, GREY / 255, compression="zlib"),
        lambda path: tifffile.imwrite(path, np.stack([GREY.astype("f4")] * 3, axis=-1), photometric="rgb"),
        lambda path: tifffile.imwrite(path, np.stack([GREY / 255] * 3), photometric="rgb", planarconfig="separate"),
    ],
)
def test_unusual_files_are_read_by_content(images, save):
    save(images / "a")
    np.testing.assert_allclose(shown(images / "a"), GREY, atol=2)


def test_floats_that_are_no_numbers_are_black(images):
    tifffile.imwrite(images / "a.tif", np.pad((GREY * 7.0 - 900).astype("f4"), 5, constant_values=np.nan))
    np.testing.assert_allclose(shown(images / "a.tif"), np.pad(STRETCHED, 5), atol=1)


@pytest.mark.parametrize("chunk", [b"tEXt", b"iCCP"])
def test_a_bad_optional_chunk_is_passed_over(images, chunk):
    info = PngImagePlugin.PngInfo()
    info.add_text("note", "some words")
    Image.fromarray(GREY).save(path := images / "a.png", pnginfo=info, icc_profile=b"profile")
    content = bytearray(path.read_bytes())
    content[content.index(chunk) + 6] ^= 1
    path.write_bytes(content)
    np.testing.assert_array_equal(shown(path), GREY)


@given(bits=st.integers(9, 15), fill=st.floats(0.3, 1), hot=st.integers(1, 12))
def test_hot_pixels_change_nothing_else(tmp_path_factory, bits, fill, hot):
    path, values = tmp_path_factory.getbasetemp() / "hot.png", (GREY / 255 * fill * 2**bits).astype(np.uint16)
    Image.fromarray(values).save(path)
    expected = shown(path)
    values[0, :hot] = 65535
    Image.fromarray(values).save(path)
    np.testing.assert_allclose(shown(path)[1:], expected[1:], atol=3)


@pytest.mark.parametrize("top", [255, 511, 1023, 2047, 3071, 4095, 8191, 16383, 32767])
@pytest.mark.parametrize("floor", [0, 0.3])
def test_one_more_level_does_not_change_the_brightness(images, top, floor):
    for name, white in (("a.png", top), ("b.png", top + 1)):
        Image.fromarray(np.rint((floor + (1 - floor) * STRETCHED / 255) * white).astype(np.uint16)).save(images / name)
    np.testing.assert_allclose(shown(images / "a.png"), shown(images / "b.png"), atol=2)


def test_a_record_of_format_1_keeps_its_own_scaling(images):
    Image.fromarray(np.rint(STRETCHED / 255 * 2048).astype(np.uint16)).save(images / "a.png")
    write_dicom(images / "a.dcm", DEEP, VOILUTSequence=table([4096, 0, 16], np.arange(4096, dtype="<u2").tobytes()))
    old = Preprocessing(size=48, channels=1, fit="stretch", trim_border=False)
    np.testing.assert_allclose(old.load(images / "a.png")[..., 0], STRETCHED / 2, atol=1)
    np.testing.assert_allclose(old.load(images / "a.dcm")[..., 0], GREY / 16, atol=1)
