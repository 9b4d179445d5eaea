import argparse
import gzip
import unicodedata

import numpy as np
import pytest
from PIL import Image

from methods_jax import data
from methods_jax.data import _image_files, _image_sets

PIXELS = np.random.default_rng(0).integers(256, size=(6, 5, 4, 3), dtype=np.uint8)


def decode(path, size=(8, 8), **options):
    ((_, pixels),) = data.ImageFiles([path], size, **options).stream([0])
    return pixels


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("L", 90, "a.JPG", (90, 90, 90)),
        ("CMYK", (255, 0, 0, 0), "a.jpeg", (0, 255, 255)),
        ("P", (200, 0, 0), "a.gif", (200, 0, 0)),
        ("RGBA", (0, 0, 0, 0), "a.png", (255, 255, 255)),
        ("I;16", 100 * 256, "a.png", (100, 100, 100)),
    ],
)
def test_every_kind_of_photo_becomes_rgb(tmp_path, mode, colour, name, expected):
    Image.new(mode, (30, 20), colour).save(tmp_path / name)
    np.testing.assert_allclose(decode(tmp_path / name), np.full((8, 8, 3), expected), atol=2)


def test_photos_are_turned_upright_and_cropped_about_the_centre(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS[0])).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(decode(tmp_path / "a.png", (5, 4)), PIXELS[0])
    framed = np.pad(np.full((60, 60), 200, np.uint8), ((20, 20), (50, 50)))
    Image.fromarray(framed).save(tmp_path / "b.png")
    assert (decode(tmp_path / "b.png", (50, 50), channels=1, crop=0.5) == 200).all()


def test_a_corrupt_or_huge_image_is_named_once_and_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(_image_files, "MAX_PIXELS", 100)
    paths = [tmp_path / name for name in ("cut.png", "fine.png", "huge.png")]
    Image.fromarray(PIXELS[0]).save(paths[1])
    Image.new("L", (11, 10)).save(paths[2])
    paths[0].write_bytes(paths[1].read_bytes()[:60])
    files = data.ImageFiles(paths, (5, 4))
    with pytest.warns(UserWarning, match="(cut|huge).png cannot be read") as caught:
        assert [row for row, _ in files.stream([0, 1, 2, 0, 1])] == [1, 1]
    assert len(caught) == 2 and "over 100 pixels" in files.problems[str(paths[2])]


def test_folders_as_people_keep_them(tmp_path):
    accented = unicodedata.normalize("NFD", "érable")
    names = ["Train/ash/1.PNG", "Train/oak/more/2.png", f"Train/{accented}/3.png", "val/Oak /4.png"]
    for name in [*names, "Train/ash/._1.png", "Train/.cache/5.png", "Train/ash/Thumbs.db", "x.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    splits, classes = data.read_images(tmp_path)
    assert classes == ["ash", "oak", "érable"]
    assert [labels.tolist() for _, labels in splits.values()] == [[0, 2, 1], [1]]
    (tmp_path / "val/Oak ").rename(tmp_path / "val/elm")
    with pytest.raises(ValueError, match=r"\['elm'\] in valid but not in train"):
        data.read_images(tmp_path)


def test_npz_and_idx_arrays(tmp_path, monkeypatch):
    labels = np.array([10, 2, 2, 10, 3, 3], np.uint8)
    np.savez(tmp_path / "a.npz", images=PIXELS[..., 0], labels=labels)
    for name, x in {"images-idx3": PIXELS[..., 0], "labels-idx1": labels}.items():
        content = bytes([0, 0, 8, x.ndim]) + np.array(x.shape, ">u4").tobytes() + x.tobytes()
        (tmp_path / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    for source in (tmp_path, tmp_path / "a.npz"):
        splits, classes = data.read_images(source)
        assert classes == ["2", "3", "10"] and splits["train"][1].tolist() == [2, 0, 0, 2, 1, 1]
        np.testing.assert_array_equal(splits["train"][0], PIXELS[..., :1])
        with monkeypatch.context() as patch, pytest.raises(OSError, match="over 99 bytes"):
            patch.setattr(_image_sets, "MAX_BYTES", 99)
            data.read_images(source)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS}, r"it holds \['x'\]"),
        ({"images": PIXELS / 255, "labels": range(6)}, "float64 images"),
        ({"images": PIXELS.transpose(0, 3, 1, 2), "labels": range(6)}, "height, width, channels"),
        ({"images": PIXELS, "labels": np.arange(6).astype(object)}, "Object arrays"),
    ],
)
def test_a_bad_npz_names_the_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ValueError, match=f"a.npz.*{message}"):
        data.read_images(tmp_path / "a.npz")


def test_pytorch_files_bare_wrapped_and_with_objects(tmp_path):
    torch = pytest.importorskip("torch")
    plain, averaged, path = {"w": torch.ones(2)}, {"w": torch.zeros(2).half()}, tmp_path / "a.pth"
    wrapped = {"epoch": 3, "args": argparse.Namespace(lr=1), "state_dict": plain}
    for content, value in [(plain, 1), (wrapped, 1), (wrapped | {"state_dict_ema": averaged}, 0)]:
        torch.save(content, path)
        np.testing.assert_equal(data.read_weights(path), {"w": [value] * 2})
    torch.save(torch.nn.Linear(1, 1), path)
    with pytest.raises(ValueError, match="more than plain tensors"):
        data.read_weights(path)
