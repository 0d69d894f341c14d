import av
import numpy as np
import pytest
from PIL import Image

from hoi_pipeline.data.io.video import estimate_frame_count, measure_timeline, read_frames
from hoi_pipeline.errors import InputError
from tests.factories import generate_noise_images, write_file, write_video


def create_gray_ramp(frame_count):
    return [np.full((48, 64, 3), 5 * index, np.uint8) for index in range(frame_count)]


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_read_frames_applies_display_rotation(tmp_path, rotation):
    image = np.zeros((48, 64, 3), np.uint8)
    image[:16, :16] = 255
    path = write_video(tmp_path / "a.mp4", [image] * 2, rotation=rotation)
    frame = next(read_frames(path))
    upright = np.rot90(image, rotation // 90)
    assert np.abs(frame.to_image().astype(int) - upright).mean() < 3
    assert np.abs(frame.to_thumbnail(*upright.shape[1::-1]).astype(int) - upright).mean() < 3
    assert measure_timeline(path).size == upright.shape[1::-1]


def test_frame_count_is_measured_without_header_count(tmp_path):
    path = write_video(tmp_path / "a.webm", generate_noise_images(7), codec="libvpx-vp9")
    with av.open(str(path)) as container:
        assert container.streams.video[0].frames == 0
    assert len(measure_timeline(path).times) == 7 == estimate_frame_count(path)


def test_measure_timeline_ignores_overstated_frame_count(tmp_path):
    path = write_video(tmp_path / "a.avi", generate_noise_images(7), codec="mpeg4")
    content = bytearray(path.read_bytes())
    content[content.index(b"strh") + 40] = 12
    assert estimate_frame_count(write_file(path, bytes(content))) == 12
    assert len(measure_timeline(path).times) == 7


def test_measure_timeline_uses_frame_timestamps(tmp_path):
    times = [0, 0.033, 0.2, 0.21, 0.9]
    assert measure_timeline(
        write_video(tmp_path / "a.mp4", generate_noise_images(5), times=times)
    ).times == pytest.approx(times)


def test_read_frames_selects_frame_range(tmp_path):
    frames = read_frames(write_video(tmp_path / "a.mp4", create_gray_ramp(40)), frame_range=range(3, 40, 11))
    assert [round(frame.to_image().mean() / 5) for frame in frames] == [3, 14, 25, 36]


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mpeg4"), ("a.mkv", "libx264")])
def test_measure_timeline_rejects_truncated_video(tmp_path, name, codec):
    path = write_video(tmp_path / name, generate_noise_images(40), codec=codec)
    write_file(path, path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        measure_timeline(path)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mpeg4")])
@pytest.mark.parametrize("corrupt_index", [5, 11])
def test_threaded_decoding_rejects_corrupt_frame(tmp_path, name, codec, corrupt_index):
    path = write_video(tmp_path / name, generate_noise_images(12), codec=codec)
    with av.open(str(path)) as container:
        packet = list(container.demux(video=0))[corrupt_index]
        payload = bytes(packet)
    corrupt_payload = payload[: len(payload) // 2].ljust(len(payload), b"\0")
    write_file(path, path.read_bytes().replace(payload, corrupt_payload))
    for thread_count in (1, 4):
        with pytest.raises(InputError, match="truncated or damaged"):
            list(read_frames(path, thread_count=thread_count))


def test_image_directory_is_read_in_natural_order(tmp_path):
    for index, image in enumerate(create_gray_ramp(12)):
        Image.fromarray(image).save(tmp_path / f"frame_{index}.png")
    assert [frame.to_image()[0, 0, 0] for frame in read_frames(tmp_path, 10)] == list(range(0, 60, 5))
    assert measure_timeline(tmp_path, 10).times[-1] == pytest.approx(1.1)
