from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from hoi_pipeline.data.io.video import measure_timeline, read_frames, read_geometry
from hoi_pipeline.errors import InputError
from tests import factories
from tests.support.video_metadata import CORNER_IMAGE, write_video


def assert_displays(path, expected, tolerance=4):
    frame = next(read_frames(path))
    height, width = expected.shape[:2]
    assert measure_timeline(path).size == (width, height)
    assert np.abs(frame.to_image().astype(int) - expected).mean() < tolerance
    assert np.abs(frame.to_thumbnail(width // 2, height // 2).astype(int) - expected[::2, ::2]).mean() < tolerance


@pytest.mark.parametrize("sample_aspect_ratio", [1, 2])
@pytest.mark.parametrize("hflip", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_orientation_and_sample_aspect_ratio_are_applied(tmp_path, rotation, hflip, sample_aspect_ratio):
    ratio = Fraction(sample_aspect_ratio)
    path = write_video(tmp_path / "a.mp4", rotation=rotation, hflip=hflip, sample_aspect_ratio=ratio)
    expected = np.rot90(CORNER_IMAGE.repeat(sample_aspect_ratio, axis=1), rotation // 90)
    assert_displays(path, expected[:, ::-1] if hflip else expected)
    geometry = read_geometry(path)
    assert geometry.is_mirrored == hflip
    assert geometry.display_size == measure_timeline(path).size


def test_nearly_square_pixels_are_not_resampled(tmp_path):
    path = write_video(tmp_path / "a.mp4", sample_aspect_ratio=Fraction(129, 128))
    assert measure_timeline(path).size == (64, 48)


def test_ordinary_video_has_the_decoders_pixels(tmp_path):
    path = factories.write_video(tmp_path / "a.mp4", factories.generate_noise_images(3))
    with av.open(str(path)) as container:
        expected = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert np.array_equal([frame.to_image() for frame in read_frames(path)], expected)


@pytest.mark.parametrize(("colorspace", "name"), [(8, "YCgCo"), (14, "ICtCp")])
@pytest.mark.parametrize("transfer", [1, 16])
def test_unsupported_colour_matrix_is_an_input_error(tmp_path, colorspace, name, transfer):
    frame = next(read_frames(write_video(tmp_path / "a.mp4", colorspace=colorspace, color_trc=transfer)))
    for convert in (frame.to_image, lambda: frame.to_thumbnail(8, 8)):
        with pytest.raises(InputError, match=f"a.mp4.*{name}.*BT.709"):
            convert()


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.mkv"])
def test_16_bit_grey_is_scaled_to_8_bits(tmp_path, name):
    samples = np.full((48, 64), 100 * 257, np.uint16)
    if name.endswith(".mkv"):
        path = write_video(tmp_path / name, av.VideoFrame.from_ndarray(samples, "gray16le"), codec="ffv1")
    else:
        Image.fromarray(samples).save(tmp_path / name)
        path = tmp_path
    assert_displays(path, np.full((48, 64, 3), 100), tolerance=1)


def test_floating_point_image_is_an_input_error(tmp_path):
    Image.fromarray(np.ones((8, 8), np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(InputError, match="32-bit"):
        measure_timeline(tmp_path)


@pytest.mark.parametrize(("transfer", "reference_white"), [(16, 0.58), (18, 0.75)], ids=["PQ", "HLG"])
def test_hdr_is_tone_mapped(tmp_path, transfer, reference_white):
    signal = np.ones((48, 64, 3))
    signal[:, :32] = np.array([1, 0.8, 0.8]) * reference_white
    frame = av.VideoFrame.from_ndarray((signal * 65535).astype(np.uint16), "rgb48le")
    frame = frame.reformat(format="yuv420p10le", dst_colorspace=9, dst_color_range=1)
    untreated = frame.to_ndarray(format="rgb24")[24, 8].astype(int)
    path = write_video(tmp_path / "a.mkv", frame, codec="ffv1", colorspace=9, color_primaries=9, color_trc=transfer)
    image = next(read_frames(path)).to_image()
    red, green, _ = image[24, 8].astype(int)
    assert red - green > untreated[0] - untreated[1] + 10
    assert image[24, 56].min() > 245
    assert_displays(path, image)
