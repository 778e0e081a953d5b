import os
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from keras_osr.data import ImageDecodeError, read_photo

COLORS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [90, 90, 90]]], np.uint8)
PIXELS = COLORS.repeat(16, axis=0).repeat(32, axis=1)


def save_image(image, path, **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def make_exif(value):
    exif = Image.Exif()
    exif[274] = value
    return exif


@pytest.mark.parametrize(
    ("name", "mode", "options", "tolerance"),
    [
        ("a.png", "RGB", {}, 0),
        ("a.png", "RGBA", {}, 0),
        ("a.png", "P", {}, 0),
        ("a.gif", "P", {}, 0),
        ("a.BMP", "RGB", {}, 0),
        ("a.bmp", "P", {}, 0),
        ("a.webp", "RGB", {"lossless": True}, 0),
        ("a.tiff", "RGB", {"compression": "tiff_lzw"}, 0),
        ("a.TIF", "CMYK", {}, 0),
        ("a.JPG", "RGB", {"quality": 100, "subsampling": 0, "progressive": True}, 1),
        ("a.jpeg", "CMYK", {"quality": 100}, 1),
        ("a.jpeg", "CMYK", {"quality": 100, "icc_profile": b"invalid"}, 1),
        ("png_with_wrong_extension.jpg", "RGB", {"format": "PNG"}, 0),
    ],
)
def test_read_photo_decodes_each_format_and_mode(tmp_path, name, mode, options, tolerance):
    image = Image.fromarray(PIXELS).convert(mode, palette=Image.Palette.ADAPTIVE)
    path = save_image(image, tmp_path / name, **options)
    assert read_photo(path).dtype == np.uint8
    np.testing.assert_allclose(read_photo(path).astype(int), PIXELS, atol=tolerance)
    resized = read_photo(save_image(PIXELS, tmp_path / "clean.png"), (16, 16, 3))
    np.testing.assert_allclose(read_photo(path, (16, 16, 3)).astype(int), resized, atol=tolerance)


def test_read_photo_ignores_mismatched_cmyk_profile(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    path = save_image(
        Image.fromarray(PIXELS).convert("CMYK"), tmp_path / "a.tif", icc_profile=profile
    )
    np.testing.assert_array_equal(read_photo(path), PIXELS)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("a.png", np.uint8(128)),
        ("a.png", np.uint16(32768)),
        ("a.tif", np.uint16(32768)),
        ("a.tif", np.int32(32768)),
        ("a.tif", np.float32(0.501)),
    ],
)
def test_read_photo_preserves_brightness_at_any_bit_depth(tmp_path, name, value):
    path = save_image(np.full((2, 4), value), tmp_path / name)
    np.testing.assert_array_equal(read_photo(path), np.full((2, 4, 3), 128))
    np.testing.assert_array_equal(read_photo(path, (3, 3, 1)), np.full((3, 3, 1), 128))


def test_read_photo_out_of_range_gray_values_raise(tmp_path):
    with pytest.raises(ImageDecodeError, match=r"must be in \[0, 1\]\. Received: 7"):
        read_photo(save_image(np.full((2, 2), 7, np.float32), tmp_path / "a.tif"))


def test_read_photo_rotated_jpeg_swaps_axes(tmp_path):
    path = save_image(Image.new("RGB", (4, 2)), tmp_path / "a.jpg", exif=make_exif(6))
    assert read_photo(path).shape == (4, 2, 3)
    path = save_image(np.rot90(PIXELS), tmp_path / "b.jpg", exif=make_exif(6), subsampling=0)
    np.testing.assert_allclose(read_photo(path, (8, 8, 3))[::7, ::7].astype(int), COLORS, atol=3)


@pytest.mark.parametrize("extension", ["png", "webp", "tif"])
def test_read_photo_applies_each_exif_orientation(tmp_path, extension):
    rotated = np.rot90(PIXELS)
    stored = {
        2: PIXELS[:, ::-1],
        3: PIXELS[::-1, ::-1],
        4: PIXELS[::-1],
        5: rotated[::-1],
        6: rotated,
    }
    stored |= {7: rotated[:, ::-1], 8: rotated[::-1, ::-1]}
    for value, pixels in stored.items():
        path = save_image(pixels, tmp_path / f"a.{extension}", exif=make_exif(value), lossless=True)
        np.testing.assert_array_equal(read_photo(path), PIXELS)


def test_read_photo_composites_transparency_over_white(tmp_path):
    palette = Image.new("P", (2, 2))
    palette.putpalette([255, 0, 0])
    for image, options in [
        (Image.new("RGBA", (2, 2), (255, 0, 0, 0)), {}),
        (Image.new("LA", (2, 2), (0, 0)), {}),
        (Image.new("RGB", (2, 2), (255, 0, 0)), {"transparency": (255, 0, 0)}),
        (Image.new("I;16", (2, 2), 300), {"transparency": 300}),
        (palette, {"transparency": 0}),
    ]:
        assert (read_photo(save_image(image, tmp_path / "a.png", **options)) == 255).all()
    translucent = save_image(Image.new("RGBA", (1, 1), (255, 0, 0, 128)), tmp_path / "a.png")
    assert read_photo(translucent).ravel().tolist() == [255, 127, 127]


def test_read_photo_reduced_scale_jpeg_is_within_tolerance(tmp_path):
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(30, 226, (24, 32, 3), np.uint8)).resize((1603, 1201))
    pixels = np.clip(np.asarray(coarse) + rng.normal(0, 8, (1201, 1603, 1)), 0, 255)
    path = save_image(pixels.astype(np.uint8), tmp_path / "a.jpg", quality=90)
    full_scale = read_photo(save_image(read_photo(path), tmp_path / "a.bmp"), (64, 64, 3))
    assert 0 < np.abs(read_photo(path, (64, 64, 3)).astype(int) - full_scale).mean() < 1


@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "bmp", "tif"])
@settings(derandomize=True, max_examples=10, deadline=None)
@given(fraction=st.floats(0, 0.9))
@pytest.mark.filterwarnings("ignore:.*(EXIF|Truncated)")
def test_read_photo_truncated_file_error_names_path(tmp_path_factory, extension, fraction):
    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    path = save_image(noise, tmp_path_factory.mktemp("truncated") / f"truncated.{extension}")
    os.truncate(path, int(fraction * path.stat().st_size))
    with pytest.raises(ImageDecodeError, match=f"truncated.{extension}"):
        read_photo(path, (8, 8, 3))


@pytest.mark.parametrize("image_size", [9435, 10_000, 60_000])
@pytest.mark.filterwarnings("ignore:Image size")
def test_read_photo_checks_pixel_limit_on_header(tmp_path, image_size):
    path = save_image(Image.new("L", (1, 1)), tmp_path / "huge.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", image_size, image_size)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(ImageDecodeError, match=r"huge\.png.*limit of 89,000,000"):
        read_photo(path)


def test_read_photo_non_image_error_states_reason(tmp_path):
    with pytest.raises(ImageDecodeError, match="No such file"):
        read_photo(tmp_path / "missing.jpg")
    with pytest.raises(ImageDecodeError, match="not a regular file"):
        read_photo(tmp_path)
    with pytest.raises(ImageDecodeError, match="not JPEG, PNG"):
        read_photo(save_image(PIXELS, tmp_path / "postscript.jpg", format="EPS"))


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 4), (None, None, 3), (0, 8, 3), 8])
def test_read_photo_invalid_shape_is_not_a_decode_error(tmp_path, shape):
    with pytest.raises(ValueError, match=r"shape|height") as error_info:
        read_photo(save_image(PIXELS, tmp_path / "a.png"), shape)
    assert not isinstance(error_info.value, ImageDecodeError)
