from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.detection.storage import read_detections
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.storage import read_clip
from tests.factories import write_file
from tests.support.zero_shot import write_zero_shot_model

OPTIONS = {"every": 1000, "exact": True, "limit": 1}


@pytest.fixture(scope="module")
def owl_directory(tmp_path_factory):
    return write_zero_shot_model(tmp_path_factory.mktemp("owl"), "owlv2")


def read_vocabulary():
    return read_detections(next(Path("hoi-work/filmed/detections").iterdir())).boxes.vocabulary


def test_zero_shot_detector_requires_a_prior(video_dataset, owl_directory):
    (video_dataset / "prior.yaml").unlink(missing_ok=True)
    with pytest.raises(InputError, match=r"there is no prior.*--prior FILE"):
        hoi.detect(video_dataset, detector=owl_directory, **OPTIONS)


def test_fingerprint_depends_on_the_union_of_the_prior(video_dataset, owl_directory):
    write_file(video_dataset / "prior.yaml", "brush: [hairbrush]\npour: [vial, flask]\n")
    assert hoi.detect(video_dataset, detector=owl_directory, **OPTIONS).done == 1
    assert read_vocabulary() == ("flask", "hairbrush", "person", "vial")
    write_file(video_dataset / "prior.yaml", "any: [vial, hairbrush, flask]\n")
    assert hoi.detect(limit=1).skipped == 1
    write_file(video_dataset / "prior.yaml", "any: [vial, pipette]\n")
    with pytest.raises(InputError, match=r"prompt 'pipette' added.*--overwrite"):
        hoi.detect(limit=1)
    assert hoi.detect(limit=1, overwrite=True).done == 1
    assert read_vocabulary() == ("person", "pipette", "vial")
    hoi.detect(detector="demo-colours", overwrite=True, **OPTIONS)
    assert "prompts" not in Path("hoi-work/filmed/settings/detections.json").read_text()


def test_cache_uses_the_prior_of_the_detections_after_its_deletion(video_dataset, owl_directory):
    prior_path = write_file(Path("tools.yaml"), "pour: [vial]\n")
    hoi.detect(video_dataset, detector=owl_directory, prior=prior_path, **OPTIONS)
    assert hoi.build_cache(limit=1).done == 1
    provenance = read_clip(next(Path("hoi-work/filmed/cache").iterdir())).provenance
    assert provenance["prior"] == ["vial"]
    assert provenance["detector"]["prompts"] == ["person", "vial"]
    prior_path.unlink()
    assert hoi.detect(limit=1).skipped == 1
    assert hoi.build_cache(limit=1).skipped == 1


def test_unmatched_prior_suggests_a_zero_shot_detector(video_dataset):
    hoi.detect(video_dataset, detector="demo-colours", **OPTIONS)
    with pytest.raises(InputError, match=r"zero-shot detector.*--detector google/owlv2"):
        hoi.build_cache(prior=write_file(Path("tools.yaml"), "pour: [vial]\n"))
