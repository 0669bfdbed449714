import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pydicom
import pytest
from PIL import Image

from tests.builder.samples import picture, write_dicom
from tfrecords_builder import InputError, Preprocessing, find_images, read_image, resize

GREY = np.asarray(picture("grey", (40, 30)))
COLOUR = np.asarray(picture("colour", (40, 30), colour=True))


def assert_close(actual, expected, tolerance=1):
    np.testing.assert_allclose(actual.astype(int), np.atleast_3d(expected).astype(int), atol=tolerance, strict=True)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP"])
@pytest.mark.parametrize("name", ["a.JPG", "a", "1.2.840.5"])
def test_the_content_decides_not_the_name(images, kind, name):
    Image.fromarray(COLOUR).save(images / name, kind)
    (images / "notes.txt").write_text("BM is no bitmap")
    assert list(find_images(images)) == [images / name]
    assert_close(read_image(images / name), COLOUR, 0)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P"])
def test_grey_content_has_one_channel(images, mode):
    Image.fromarray(GREY).convert(mode).save(images / "a.png")
    assert_close(read_image(images / "a.png"), GREY, 0)


def test_what_is_transparent_is_black(images):
    Image.new("RGBA", (4, 4), (255, 255, 255, 0)).save(images / "a.png")
    assert read_image(images / "a.png").max() == 0


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
def test_deep_images_are_scaled_not_clipped(images, bits, name, pixels):
    deep = np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)
    cv2.imwrite(str(images / name), np.atleast_3d(deep)[..., ::-1])
    assert_close(read_image(images / name), pixels)


def test_a_narrow_range_of_16_bits_is_stretched(images):
    Image.fromarray(GREY.astype(np.uint16) + 30000).save(images / "a.png")
    assert_close(read_image(images / "a.png"), (GREY - GREY.min()) / np.ptp(GREY) * 255)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_rotation_is_applied(images, name):
    exif = Image.Exif()
    exif[274] = 6  # turn clockwise to view
    Image.fromarray(GREY).save(images / name, exif=exif, **({"quality": 100} if name == "a.jpg" else {}))
    assert_close(read_image(images / name), np.rot90(GREY, -1), 2)


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize("compress", [None, pydicom.uid.RLELossless])
@pytest.mark.parametrize("slope", [2.5, -2.5])
def test_dicom_is_rescaled_then_windowed_then_inverted(images, photometric, compress, slope):
    stored, centre = GREY.astype(np.int16) * 4 - 300, 200 * slope - 100
    fields = {"RescaleSlope": slope, "RescaleIntercept": -100, "WindowCenter": [centre, 9], "WindowWidth": [900, 9]}
    path = write_dicom(images / "a", stored, photometric, compress=compress, **fields)
    # PS3.3 C.11.2.1.2.1
    expected = np.clip((stored * slope - 100 - (centre - 0.5)) / 899 + 0.5, 0, 1) * 255
    assert_close(read_image(path), 255 - expected if photometric == "MONOCHROME1" else expected)


def test_dicom_voi_table_is_applied(images):
    table = pydicom.Dataset()
    curve = np.rint(np.sqrt(np.arange(256) / 255) * 4095).astype("<u2")
    table.add_new("LUTDescriptor", "US", [256, 0, 12])
    table.add_new("LUTData", "OW", curve.tobytes())
    path = write_dicom(images / "a.dcm", GREY.astype(np.uint16), VOILUTSequence=[table])
    assert_close(read_image(path), curve[GREY] / 4095 * 255)


def test_dicom_without_preamble_is_read(images):
    header = pydicom.dcmread(write_dicom(images / "a.dcm", GREY, bits=8))
    header.preamble, header.file_meta = None, pydicom.dataset.FileMetaDataset()
    header.save_as(images / "bare", implicit_vr=True, little_endian=True)
    assert_close(read_image(images / "bare"), GREY, 0)


def test_stacks_are_refused(images):
    write_dicom(images / "a.dcm", np.stack([GREY] * 5), bits=8)
    Image.fromarray(GREY).save(images / "a.tif", save_all=True, append_images=[Image.fromarray(GREY)] * 4)
    for path in images.iterdir():
        with pytest.raises(InputError, match="5 frames"):
            read_image(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [9_500, 60_000])
def test_a_huge_image_is_refused_from_its_header(images, side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n" + struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    (images / "a.png").write_bytes(png + bytes(4) + b"IDAT")
    write_dicom(images / "a.dcm", GREY, bits=8, Rows=side, Columns=side)
    for path in images.iterdir():
        with pytest.raises(InputError, match="limit of 80,000,000 pixels"):
            read_image(path)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.dcm"])
def test_a_truncated_file_is_named(images, name):
    write_dicom(images / name, GREY, bits=8) if name == "a.dcm" else Image.fromarray(GREY).save(images / name)
    (images / name).write_bytes((images / name).read_bytes()[:-150])
    with pytest.raises(InputError, match=name):
        read_image(images / name)


def test_resizing_is_antialiased():
    stripes = np.zeros((700, 700, 1), np.uint8)
    stripes[:, ::2] = 255
    assert_close(resize(stripes, 96)[:, 1:-1], np.full((96, 94), 127), 8)


def test_fits_and_border_trimming(images):
    wide = np.zeros((40, 80), np.uint8)
    wide[:, 20:60] = 200
    Image.fromarray(wide).save(path := images / "a.png")
    padded = np.pad(wide, ((20, 20), (0, 0)))
    assert_close(Preprocessing(80, fit="pad").load(path), padded, 0)
    assert_close(Preprocessing(40, fit="crop").load(path), wide[:, 20:60], 0)
    assert_close(Preprocessing(80).load(path), np.repeat(wide, 2, axis=0), 0)
    assert_close(Preprocessing(16, channels=3, trim_border=True).load(path), np.full((16, 16, 3), 200), 0)


@pytest.mark.parametrize(
    ("name", "size", "mean"),
    [
        ("000001-12.jpg", (361, 373), 109.5),
        ("16745_3_1.png", (542, 516), 113.1),
        ("16745_2_1.PNG", (663, 952), 131.0),
        ("covid-19-pneumonia-mild.JPG", (772, 867), 132.8),
        ("1_R_CC.png", (3328, 2560), 3793.7 / 257),
    ],
)
def test_awkward_files(real_data, name, size, mean):
    image = read_image(real_data / "awkward" / name)
    assert image.shape == (*size, 1)
    assert image.mean() == pytest.approx(mean, abs=0.2)


@pytest.mark.parametrize(
    ("name", "shape", "dark", "bright"),  # places as fractions of (height, width)
    [
        ("RG1_J2KI.dcm", (1955, 1841, 1), (0.3, 0.33), (0.85, 0.5)),  # lung, abdomen
        ("RG3_J2KI.dcm", (1760, 1760, 1), (0.5, 0.3), (0.3, 0.5)),  # air, tibia
        ("JPEG-LL.dcm", (1024, 256, 1), (0.95, 0.1), (0.42, 0.52)),  # background, bladder
        ("693_J2KR.dcm", (512, 512, 1), (0.05, 0.05), (0.6, 0.29)),  # air, skull
        ("MR2_J2KI.dcm", (1024, 1024, 1), (0.05, 0.1), (0.42, 0.42)),  # air, humerus
        ("OBXXXX1A_rle.dcm", (600, 800, 3), (0.7, 0.4), (0.03, 0.35)),  # background, banner
    ],
)
def test_awkward_dicom_files(real_data, name, shape, dark, bright):
    image = read_image(real_data / "awkward" / name)
    assert image.shape == shape
    small = resize(image, 100).max(axis=2).astype(int)
    assert small[int(bright[0] * 100), int(bright[1] * 100)] > small[int(dark[0] * 100), int(dark[1] * 100)] + 50


@pytest.mark.parametrize("name", ["MR2_J2KI.dcm", "JPEG-LL.dcm"])
def test_a_stream_that_crashes_its_decoder_is_an_error(real_data, images, name):
    content = bytearray((real_data / "awkward" / name).read_bytes().replace(b"\xff\x4f\xff\x51", bytes(range(4))))
    if name == "JPEG-LL.dcm":
        content[content.index(b"\xff\xc3") + 4] = 255  # the precision, at which GDCM aborts
    (images / "a.dcm").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.dcm" + ".*crashes" * (name == "JPEG-LL.dcm")):
        read_image(images / "a.dcm")
    assert read_image(real_data / "awkward" / "JPEG-LL.dcm").shape == (1024, 256, 1)


def test_a_missing_decoder_is_named(real_data):
    code = "import sys; sys.modules.update(gdcm=None, pylibjpeg=None); "
    code += "import tfrecords_builder as b; b.read_image(sys.argv[1])"
    command = [sys.executable, "-c", code, real_data / "awkward" / "JPEG-LL.dcm"]
    assert "pip install python-gdcm" in subprocess.run(command, capture_output=True, text=True).stderr
