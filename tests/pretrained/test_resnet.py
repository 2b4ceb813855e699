"""Reading pictures, and a random ResNet in a folder. test_published.py has the real one."""

import numpy as np
import pytest

pytest.importorskip("PIL")

from PIL import Image

from examples import hub, photos, pretrained_resnet
from examples.resnet import ResNet18
from minigrad._base import dispatch
from tests.pretrained.pictures import stripes

GREY = np.kron(np.uint8([[0, 60, 120], [180, 220, 255]]), np.ones((8, 8), np.uint8))
PICTURE = Image.fromarray(GREY)


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    PICTURE.rotate(90, expand=True).save(path, exif=exif)


def black_ink(path):
    Image.fromarray(np.dstack([0 * GREY] * 3 + [255 - GREY])).save(path)


SAVED = {
    "grey.png": PICTURE.save,
    "deep.png": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "float.tiff": Image.fromarray(GREY / np.float32(255)).save,
    "alpha.png": black_ink,
    "grey-alpha.png": Image.fromarray(np.dstack([0 * GREY, 255 - GREY])).save,
    "keyed.gif": lambda path: Image.fromarray(np.where(GREY == 255, 7, GREY)).save(path, transparency=7),
    "cmyk.jpg": PICTURE.convert("CMYK").save,
    "bad-profile.jpg": lambda path: PICTURE.convert("CMYK").save(path, icc_profile=b"junk"),
    "turned.jpg": turned,
    "turned.tiff": turned,
}


@pytest.mark.parametrize("name", SAVED)
def test_a_picture_reads_as_it_looks(tmp_path, name):
    SAVED[name](tmp_path / name)
    np.testing.assert_allclose(np.asarray(photos.read(tmp_path / name), int), np.dstack([GREY] * 3), atol=1)


def test_bad_pictures_are_named(tmp_path):
    PICTURE.save(path := tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ValueError, match=r"cannot read .*cut\.jpg"):
        photos.read(path)
    path.write_text("<html>")
    with pytest.raises(ValueError, match="save it as JPEG or PNG"):
        photos.read(path)


@pytest.mark.parametrize(
    ("shape", "scaled", "corner"), [((300, 451), (353, 235), (64, 6)), ((9, 3), (235, 705), (6, 240))]
)
def test_the_crop_is_that_of_resizing_first(shape, scaled, corner):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    expected = image.resize(scaled, Image.Resampling.BICUBIC).crop((*corner, *np.add(corner, 224)))
    np.testing.assert_allclose(np.asarray(photos.centre(image, 224, 0.95, "bicubic"), int), expected, atol=2)


def test_folders_as_people_keep_them(tmp_path, capsys):
    stripes(tmp_path, 2)
    for name in ("across/._0.JPG", "across/notes.txt", "across/2024/x.png", ".cache/x.png", "__MACOSX/x.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert {name: len(paths) for name, paths in photos.by_class(tmp_path).items()} == {"across": 3, "über": 2}
    assert "notes.txt" in capsys.readouterr().err
    with pytest.raises(ValueError, match="two or more classes"):
        photos.by_class(tmp_path / "across")


@dispatch.settings(kernels=False)  # compiling them would take far longer than the test
def test_fine_tuning_saving_and_classifying(tmp_path, capsys):
    settings = {
        "input_size": [3, 16, 16],
        "crop_pct": 1,
        "interpolation": "bilinear",
        "mean": [0.5],
        "std": [0.5],
    }
    config = {"architecture": "resnet18", "num_classes": 3, "pretrained_cfg": settings}
    hub.write(tmp_path / "random", config, ResNet18(3).state_dict())
    options = f"--model {tmp_path}/random --output {tmp_path}/tuned --epochs 1"
    pretrained_resnet.main(["fine-tune", str(stripes(tmp_path / "pictures", 5)), *options.split()])
    assert "val_accuracy" in capsys.readouterr().out
    pretrained_resnet.main(["classify", f"{tmp_path}/pictures/über/1.png", "--model", f"{tmp_path}/tuned"])
    assert sorted(line.split()[1] for line in capsys.readouterr().out.splitlines()[1:]) == ["across", "über"]
