import shutil
from pathlib import Path

import av
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.data.formats.labels.elan import read_elan
from hoi_pipeline.data.io.video import read_frames
from hoi_pipeline.training.runs.storage import Run
from tests import factories
from tests.factories import write_file

SEGMENTATION_OPTIONS = ("--task", "segmentation")


@pytest.fixture(scope="module")
def trained_run(session_video_dataset, tmp_path_factory):
    """Return a run directory that was moved out of its workspace."""
    work = tmp_path_factory.mktemp("work")
    result = hoi.run(
        session_video_dataset,
        work=work,
        detector="demo-colours",
        every="auto",
        settings={"epochs": 100, "width": 16, "members": 5},
    )
    return Path(shutil.move(result.run, tmp_path_factory.mktemp("elsewhere") / "run"))


def test_predict_reproduces_test_probabilities(trained_run, session_video_dataset, cli):
    stored_predictions = Run.open(trained_run).read_fold_predictions(1)
    clips = {clip["clip"]: clip for clip in cli("predict", trained_run, session_video_dataset, "--json")["clips"]}
    assert [clips[name]["top"][0]["probability"] for name in stored_predictions.sample_names] == pytest.approx(
        stored_predictions.probabilities.max(1), abs=1e-5
    )
    files = ("--video", session_video_dataset / "videos/0019.mp4", "--poses", session_video_dataset / "poses/0019.csv")
    (single_clip,) = cli("predict", trained_run, *files, "--render", "out.mp4", "-o", "out.csv", "--json")["clips"]
    assert (single_clip["top"], single_clip["objects"][10]["category"]) == (clips["0019"]["top"], "cup")
    assert (
        Path("out.csv").read_text().splitlines()[1].startswith(f"0019,0,{single_clip['frames']},{single_clip['label']}")
    )
    with av.open("out.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.pix_fmt, stream.frames) == (
            "h264",
            "yuv420p",
            single_clip["frames"],
        )


def test_ms_tcn_output_has_a_label_for_each_frame(trained_run, session_video_dataset, cli):
    files = ("--video", session_video_dataset / "videos/0019.mp4", "--poses", session_video_dataset / "poses/0019.csv")
    (clip,) = cli("predict", trained_run, *files, "-o", "out", "--format", "ms-tcn", "--json")["clips"]
    assert Path("out/groundTruth/0019.txt").read_text().split() == [clip["label"].replace(" ", "_")] * clip["frames"]


def test_label_is_invariant_to_frame_rate_and_size_and_long_recording_gets_timeline(trained_run, session_video_dataset):
    images = [frame.to_image() for frame in read_frames(session_video_dataset / "videos/0019.mp4")]
    rows = [line.split(",") for line in (session_video_dataset / "poses/0019.csv").read_text().splitlines()[1:]]
    model = hoi.load(trained_run)
    (original_result,) = model.predict(
        session_video_dataset / "videos/0019.mp4", poses=session_video_dataset / "poses/0019.csv"
    )["clips"]
    factories.write_video(Path("big.mp4"), [image.repeat(2, 0).repeat(2, 1) for image in images for _ in range(2)])
    factories.write_table(
        Path("big.csv"),
        "frame,joint,x,y",
        [
            (2 * int(frame) + repetition, joint, 2 * float(x), 2 * float(y))
            for frame, _, joint, x, y in rows
            for repetition in (0, 1)
        ],
    )
    (upscaled_result,) = model.predict("big.mp4", poses="big.csv")["clips"]
    assert (upscaled_result["label"], "segments" in upscaled_result) == (original_result["label"], False)
    factories.write_video(Path("long.mp4"), images * 5, fps=15)
    factories.write_table(
        Path("long.csv"),
        "frame,joint,x,y",
        [
            (int(frame) + repetition * len(images), joint, x, y)
            for frame, _, joint, x, y in rows
            for repetition in range(5)
        ],
    )
    segments = model.predict("long.mp4", poses="long.csv")["clips"][0]["segments"]
    assert (segments[0]["start"], segments[-1]["end"]) == (0, 5 * len(images))


def test_predict_rejects_incompatible_inputs(trained_run, session_video_dataset, table_dataset, cli):
    assert "--video" in cli("predict", trained_run, "--poses", session_video_dataset / "poses/0001.csv", status=2)
    assert "--poses" in cli("predict", trained_run, session_video_dataset / "videos/0001.mp4", status=2)
    files = ("--poses", table_dataset / "poses/000.csv", "--objects", table_dataset / "objects/000.csv")
    assert "trained on 15 in 2D (layout jhmdb" in cli("predict", trained_run, *files, status=2)


def test_segment_outputs_reproduce_run_metrics_and_round_trip_through_elan(table_dataset, cli):
    result = cli(
        "run",
        "--dataset",
        table_dataset,
        *SEGMENTATION_OPTIONS,
        "gaps=ignore",
        "epochs=20",
        "members=1",
        "width=16",
        "--json",
    )
    cli(
        "predict",
        result["run"],
        "--poses",
        table_dataset / "poses",
        "--objects",
        table_dataset / "objects",
        "-o",
        "all.csv",
    )
    write_file(Path("truth.csv"), "\n".join((table_dataset / "segments.csv").read_text().splitlines()[:13]))
    assert cli("score", "truth.csv", "all.csv", "--gaps", "ignore", "--json")["metrics"] == pytest.approx(
        result["metrics"]
    )
    files = ("--poses", table_dataset / "poses/000.csv", "--objects", table_dataset / "objects/000.csv")
    (clip,) = cli("predict", result["run"], *files, "-o", "a.eaf", "--json")["clips"]
    assert [(round(30 * segment.start), segment.label) for segment in read_elan(Path("a.eaf")).segments] == [
        (segment["start"], segment["label"]) for segment in clip["segments"]
    ]
