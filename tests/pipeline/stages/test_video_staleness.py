import os
import shutil
from pathlib import Path

import h5py
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.data.io.files import hash_content, hash_values
from hoi_pipeline.pipeline.stages.detect import REVISION, DetectStage
from hoi_pipeline.pipeline.workspace.workspace import open_workspace
from tests import factories
from tests.factories import write_file
from tests.support.three_joint_dataset import PIXELS, write_dataset


def write_large_video():
    """Return a file whose middle byte the sampled hash does not read."""
    write_dataset({"a": PIXELS / 20})
    path = Path("own/videos/a.mp4")
    factories.write_video(path, factories.generate_noise_images(4))
    padding_size = 4 << 20
    write_file(path, path.read_bytes() + (padding_size + 8).to_bytes(4) + b"free" + bytes(padding_size))
    return path


def edit_middle_byte(path):
    sampled_hash = hash_content(path, sampled=True)
    status = path.stat()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert hash_content(path, sampled=True) == sampled_hash


def run_detection(**options):
    return hoi.detect("own", detector="demo-colours", exact=True, **options)


def convert_to_legacy_detections(video):
    stage = DetectStage(open_workspace("own"))
    sampled_hash = hash_content(video, sampled=True)
    with h5py.File(stage.get_output_path(video.stem), "r+") as file:
        del file.attrs["video_sampled_hash"]
        file.attrs["video_hash"] = sampled_hash
        file.attrs["fingerprint"] = hash_values(REVISION, hash_values(stage.method), sampled_hash)
    shutil.rmtree("hoi-work/own/index", ignore_errors=True)


def get_stale_counts():
    stages = hoi.status("own")["datasets"]["own"]["stages"]
    return stages["detections"]["stale"], stages["cache"]["stale"]


@pytest.mark.parametrize("is_legacy", [False, True])
def test_same_size_edit_invalidates_detections_and_cache(is_legacy):
    video = write_large_video()
    run_detection()
    if is_legacy:
        convert_to_legacy_detections(video)
    assert run_detection().skipped == 1
    hoi.build_cache("own")
    video.touch()
    assert get_stale_counts() == (0, 0)
    edit_middle_byte(video)
    assert get_stale_counts() == (1, 1)
    assert (run_detection().done, hoi.build_cache("own").done) == (1, 1)
    video.unlink()
    assert get_stale_counts() == (0, 0)


def test_overwrite_replaces_legacy_detections_only_for_newer_video():
    video = write_large_video()
    run_detection()
    convert_to_legacy_detections(video)
    assert run_detection(overwrite=True).skipped == 1
    modification_time = Path("hoi-work/own/detections/a.h5").stat().st_mtime + 60
    os.utime(video, (modification_time, modification_time))
    assert run_detection().skipped == 1
    assert run_detection(overwrite=True).done == 1
    assert run_detection(overwrite=True).skipped == 1


@pytest.mark.parametrize(("newer_count", "expected_stale_count"), [(1, 1), (2, 0)])
def test_legacy_video_is_stale_if_modified_alone_but_not_if_all_are_copied(newer_count, expected_stale_count):
    first_video = write_large_video()
    videos = [first_video, Path(shutil.copy(first_video, "own/videos/b.mp4"))]
    write_dataset({"a": PIXELS, "b": PIXELS})
    run_detection()
    for video in videos:
        convert_to_legacy_detections(video)
    modification_time = Path("hoi-work/own/detections/b.h5").stat().st_mtime + 60
    for video in videos[:newer_count]:
        os.utime(video, (modification_time, modification_time))
    assert get_stale_counts()[0] == expected_stale_count
    assert run_detection().done == expected_stale_count
    assert get_stale_counts()[0] == 0


def test_same_size_edit_of_one_image_invalidates_detections():
    from PIL import Image

    directory = Path("own/videos/a")
    write_dataset({"a": PIXELS})
    directory.mkdir(parents=True)
    for index in range(40):
        Image.new("RGB", (32, 32), "white").save(directory / f"{index:03}.png", compress_level=0)
    run_detection()
    sampled_hash = hash_content(directory, sampled=True)
    Image.new("RGB", (32, 32), "red").save(directory / "021.png", compress_level=0)
    assert hash_content(directory, sampled=True) == sampled_hash
    assert run_detection().done == 1
