import json
import shutil
from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.errors import InputError
from tests import factories
from tests.factories import write_file

SETTINGS = {"epochs": 2, "members": 1, "width": 16}
FRACTIONS = (1 / 640, 1 / 480)


def scale_dataset(source, target, factors):
    """Copy the dataset with x and y multiplied by `factors`. Return the arguments of `predict` for its files."""
    shutil.copytree(source, target)
    for path in Path(target).glob("*/*.csv"):
        header, *lines = path.read_text().splitlines()
        rows = [line.split(",") for line in lines]
        scaled = [
            [*row[:3], *(float(value) * factors[index % 2] for index, value in enumerate(row[3:]))] for row in rows
        ]
        factories.write_table(path, header, scaled)
    return {"poses": Path(target, "poses"), "objects": Path(target, "objects")}


def list_probabilities(result):
    assert result["failures"] == {}
    return [
        entry["probability"]
        for clip in result["clips"]
        for entry in sorted(clip["top"], key=lambda entry: entry["label"])
    ]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return factories.write_table_dataset(tmp_path_factory.mktemp("source") / "tabled", takes=2, frames=80)


@pytest.fixture(scope="module")
def model(dataset, tmp_path_factory):
    return hoi.load(hoi.run(dataset, work=tmp_path_factory.mktemp("work"), settings=SETTINGS).run)


@pytest.fixture(scope="module")
def expected(model, dataset):
    return pytest.approx(list_probabilities(model.predict(dataset)), abs=1e-4)


@pytest.mark.parametrize(
    ("factors", "size"), [((2, 2), (1280, 960)), ((0.5, 0.5), (320, 240)), (FRACTIONS, None), (FRACTIONS, (1280, 960))]
)
def test_scaled_coordinates_give_the_same_probabilities(model, dataset, expected, factors, size):
    assert list_probabilities(model.predict(**scale_dataset(dataset, "new", factors), size=size)) == expected


def test_model_trained_on_fractions_accepts_pixels(dataset):
    scale_dataset(dataset, "fractions", FRACTIONS)
    model = hoi.load(hoi.run("fractions", settings=SETTINGS).run)
    expected = list_probabilities(model.predict("fractions"))
    assert list_probabilities(model.predict(dataset)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("factor", [2, 1.25, 0.75, 0.5])
def test_coordinates_that_contradict_the_assumed_size_are_rejected(model, dataset, factor):
    with pytest.raises(InputError, match=r"assumed to be 640x480.*--image-size"):
        model.predict(**scale_dataset(dataset, "new", (factor, factor)))


def test_coordinates_that_contradict_the_stated_size_are_failures(model, dataset):
    result = model.predict(**scale_dataset(dataset, "new", (2, 2)), size=(640, 480))
    assert result["clips"] == []
    assert "The image size is 640x480" in result["failures"]["000"]


def test_run_without_stored_geometry_uses_its_cache(model, dataset, expected):
    shutil.copytree(model.run.directory.parents[2], "work")
    run_directory = Path("work/tabled/runs", model.run.directory.name)
    write_file(
        run_directory / "run.json",
        {
            key: value
            for key, value in json.loads((run_directory / "run.json").read_text()).items()
            if key != "geometry"
        },
    )
    files = scale_dataset(dataset, "new", FRACTIONS)
    assert list_probabilities(hoi.load(run_directory).predict(**files)) == expected
    moved_model = hoi.load(shutil.move(run_directory, "moved"))
    assert list_probabilities(moved_model.predict(dataset)) == expected
    assert "does not record the units" in moved_model.predict(**files)["failures"]["000"]


def test_assumptions_are_printed_and_returned(model, dataset, cli):
    files = ("--poses", dataset / "poses/000.csv", "--objects", dataset / "objects/000.csv")
    console_output = cli("predict", model.run.directory, *files, "-o", "out.json")
    assert all(text in console_output for text in ("fold 1", "30 fps", "640x480"))
    assert json.loads(Path("out.json").read_text())["assumed"] == {"fold": 1, "fps": 30, "image_size": [640, 480]}
    options = ("--fold", 1, "--fps", 25, "--image-size", "640x480", "--json")
    explicit_result = cli("predict", model.run.directory, *files, *options)
    assert explicit_result["assumed"] == {}
    assert explicit_result["clips"][0]["fps"] == 25


@pytest.mark.parametrize(("options", "message"), [({"fps": 15}, "--fps is 15"), ({"size": (32, 24)}, "is 64x48")])
def test_options_that_contradict_the_video_are_rejected(model, dataset, options, message):
    video = factories.write_video(Path("000.mp4"), factories.generate_noise_images(80))
    with pytest.raises(InputError, match=message):
        model.predict(video, poses=dataset / "poses/000.csv", objects=dataset / "objects/000.csv", **options)


def test_unknown_category_is_rejected_unless_ignored(model, dataset):
    text = (dataset / "objects/000.csv").read_text()
    files = {"poses": dataset / "poses/000.csv", "objects": write_file(Path("a.csv"), text.replace("cup", "pill box"))}
    with pytest.raises(InputError, match=r"'pill box'.*--ignore-category"):
        model.predict(**files)
    assert model.predict(**files, ignore_categories=["pill box"])["unknown_categories"] == ["pill box"]
    write_file(Path("a.csv"), text + "0,7,person,10,10,90,90\n")
    assert model.predict(**files)["unknown_categories"] == ["person"]


def test_category_dropped_by_the_prior_is_accepted_and_a_renamed_one_is_not(dataset):
    shutil.copytree(dataset, "data")
    write_file(Path("data/prior.yaml"), "drink: [cup]\n")
    model = hoi.load(hoi.run("data", settings=SETTINGS).run)
    boxes = Path("data/objects/000.csv")
    write_file(boxes, boxes.read_text().replace("cup", "pill box"))
    result = model.predict("data")
    assert list(result["failures"]) == ["000"]
    assert result["unknown_categories"] == ["phone", "pill box"]


def test_every_clip_is_predicted_or_a_failure_despite_label_problems(model, dataset):
    shutil.copytree(dataset, "data")
    for name in ("000.mp4", "000.mov"):
        write_file(Path("data/videos", name), "video")
    write_file(Path("data/poses/001.csv"), "frame,person,joint,x,y\n")
    write_file(Path("data/segments.csv"), "clip,start,end,label\n010,0,20,a\n010,10,30,b\n")
    for result in (model.predict("data"), model.predict("data/videos", poses="data/poses", objects="data/objects")):
        assert [clip["clip"] for clip in result["clips"]] == ["010", "011", "020", "021"]
        assert "000.mov" in result["failures"]["000"]
        assert "nobody" in result["failures"]["001"]


def test_segmenter_gives_no_segments_for_a_clip_without_person(dataset, cli):
    run = hoi.run(dataset, task="segmentation", settings=SETTINGS | {"objects": False}).run
    write_file(Path("empty.csv"), "frame,person,joint,x,y\n")
    video = factories.write_video(Path("empty.mp4"), factories.generate_noise_images(4))
    assert "no segments" in cli("predict", run, video, "--poses", "empty.csv", "--render", "a.mp4", "-o", "a.csv")
    assert Path("a.mp4").exists()
    assert len(Path("a.csv").read_text().splitlines()) == 1


def test_outputs_are_checked_before_any_is_written(model, dataset, cli):
    existing_path = write_file(Path("out-021.eaf"), "annotations")
    assert "--overwrite" in cli("predict", model.run.directory, dataset, "-o", "out.eaf", status=2)
    assert list(Path().glob("*.eaf")) == [existing_path]
    cli("predict", model.run.directory, dataset, "-o", "out.eaf", "--overwrite")
    assert "ANNOTATION_DOCUMENT" in existing_path.read_text()
    table = dataset / "segments.csv"
    assert "source file" in cli("predict", model.run.directory, dataset, "-o", table, "--overwrite", status=2)
    video = write_file(Path("mine.mp4"), "video")
    assert "is the input" in cli("predict", model.run.directory, video, "--render", video, "--overwrite", status=2)


def test_elan_file_in_a_dataset_is_replaced_only_while_unedited(model, dataset):
    shutil.copytree(dataset, "data")
    output = Path("data/000.eaf")
    arguments = {"poses": "data/poses/000.csv", "objects": "data/objects/000.csv", "output": output}
    label = model.predict(**arguments)["clips"][0]["label"]
    with pytest.raises(InputError, match="Pass --overwrite"):
        model.predict(**arguments)
    model.predict(**arguments, overwrite=True)
    write_file(output, output.read_text().replace(f">{label}<", ">corrected<"))
    with pytest.raises(InputError, match="is a source file"):
        model.predict(**arguments, overwrite=True)
    assert "corrected" in output.read_text()
