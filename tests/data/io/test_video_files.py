import io
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from hoi_pipeline.data.io.video import apply_frame_rate, measure_timeline, read_stated_fps
from hoi_pipeline.data.io.video_files import get_video_stem, is_video_file
from hoi_pipeline.errors import InputError
from tests import factories

IMAGES = factories.generate_noise_images(5)


def encode_images(image_format, count=1):
    buffer = io.BytesIO()
    first_image, *other_images = map(Image.fromarray, IMAGES[:count])
    first_image.save(
        buffer,
        image_format,
        **({"save_all": True, "duration": 100, "append_images": other_images} if count > 1 else {}),
    )
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["a", "a.dat", "a.bin", "a.LRV", "2024.01.05"])
@pytest.mark.parametrize("container", ["h264", "m2ts", "mp4"])
def test_video_is_recognized_by_content(tmp_path, container, name):
    path = factories.write_video(tmp_path / f"source.{container}", IMAGES).rename(tmp_path / name)
    assert is_video_file(path)
    assert len(measure_timeline(path).times) == 5


@pytest.mark.parametrize("name", ["a", "a.gif"])
def test_animation_is_a_video(tmp_path, name):
    path = factories.write_file(tmp_path / name, encode_images("GIF", 5))
    assert is_video_file(path)
    assert len(measure_timeline(path).times) == 5


@pytest.mark.parametrize("name", ["a", "a.mjpeg"])
def test_concatenated_jpeg_images_are_a_video(tmp_path, name):
    path = factories.write_file(tmp_path / name, encode_images("JPEG") * 5)
    assert is_video_file(path)
    np.testing.assert_allclose(measure_timeline(path, 10).times, np.arange(5) / 10)


@pytest.mark.parametrize("name", ["a", "a.gif", "a.nfo", "a.ts", "a.bin", "a.jfif"])
@pytest.mark.parametrize(
    "content",
    [
        *map(encode_images, ["PNG", "JPEG", "GIF"]),
        b"",
        b"A line of text.\n" * 1000,
        b"1\n00:00:01,000 --> 00:00:02,000\npour\n\n",
    ],
    ids=["png", "jpeg", "gif", "empty", "text", "subtitles"],
)
def test_images_and_text_are_not_videos(tmp_path, name, content):
    assert not is_video_file(factories.write_file(tmp_path / name, content))


def test_playlist_is_not_followed(tmp_path):
    factories.write_video(tmp_path / "part.mkv", IMAGES)
    path = factories.write_file(tmp_path / "playlist", "ffconcat version 1.0\nfile part.mkv\n")
    with av.open(str(path)) as container:
        assert container.streams.video
    assert not is_video_file(path)
    with pytest.raises(InputError, match="is a playlist"):
        measure_timeline(path.rename(tmp_path / "playlist.mp4"))


@pytest.mark.parametrize(("name", "expected_fps"), [("a.h264", 12), ("a.mp4", 30)])
def test_stated_fps_overrides_only_a_raw_stream(tmp_path, name, expected_fps):
    path = factories.write_video(tmp_path / name, IMAGES, fps=30)
    np.testing.assert_allclose(measure_timeline(path, 12).times, np.arange(5) / expected_fps)
    np.testing.assert_allclose(apply_frame_rate(measure_timeline(path), path, 12).times, np.arange(5) / expected_fps)
    assert read_stated_fps(path, 12) == expected_fps
    assert read_stated_fps(path) == 30


@pytest.mark.parametrize(
    ("name", "expected_stem"), [("a.b.DAT", "a.b"), ("a.264", "a"), ("2024.01.05", "2024.01.05"), ("a", "a")]
)
def test_video_stem(name, expected_stem):
    assert get_video_stem(Path(name)) == expected_stem
