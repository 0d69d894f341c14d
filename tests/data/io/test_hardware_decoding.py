import av
import numpy as np
import pytest

from hoi_pipeline.data.io import hardware_decoding
from hoi_pipeline.data.io.video import read_frames
from hoi_pipeline.errors import InputError
from tests import factories


@pytest.fixture
def video_path(tmp_path):
    return factories.write_video(tmp_path / "a.mp4", factories.generate_noise_images(3))


def mock_hardware(monkeypatch, error=None):
    """Decode in software, and return the list of the `hwaccel` arguments that `av.open` receives."""
    monkeypatch.setenv("HOI_HWACCEL", "CUDA:1")
    monkeypatch.setattr(hardware_decoding, "hwdevices_available", lambda: ["cuda"])
    monkeypatch.setattr(hardware_decoding, "HWAccel", lambda *arguments: arguments)
    open_container = av.open
    hwaccels = []

    def open_in_software(*arguments, hwaccel=None, **options):
        if hwaccel:
            hwaccels.append(hwaccel)
            if error:
                raise error
        return open_container(*arguments, **options)

    monkeypatch.setattr(av, "open", open_in_software)
    return hwaccels


def test_requested_device_is_passed_to_pyav(video_path, monkeypatch):
    expected = [frame.to_image() for frame in read_frames(video_path)]
    hwaccels = mock_hardware(monkeypatch)
    np.testing.assert_array_equal([frame.to_image() for frame in read_frames(video_path)], expected)
    assert hwaccels == [("cuda", "1")]


def test_rotated_video_is_decoded_in_software(video_path, monkeypatch):
    hwaccels = mock_hardware(monkeypatch)
    monkeypatch.setattr(hardware_decoding, "read_orientation", lambda _: hardware_decoding.Orientation(flips_x=True))
    assert len(list(read_frames(video_path))) == 3
    assert hwaccels == []


def test_unavailable_device_is_not_reported_as_a_corrupt_video(video_path, monkeypatch):
    mock_hardware(monkeypatch, av.FFmpegError(1, "Operation not permitted"))
    with pytest.raises(InputError, match="HOI_HWACCEL=cuda:1"):
        next(read_frames(video_path))
    monkeypatch.setenv("HOI_HWACCEL", "nvidia")
    with pytest.raises(InputError, match=r"Use one of \['cuda'\]"):
        next(read_frames(video_path))
