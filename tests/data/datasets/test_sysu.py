from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import hoi_pipeline as hoi
from tests import factories
from tests.factories import write_file
from tests.support.built_in_datasets import get_fold_sizes, read_cached_clip, scan_built_in_dataset


def test_sysu_has_thirty_folds_per_protocol():
    for subject, number in np.ndindex(40, 12):
        write_file(Path(f"SYSU3DAction/3DvideoNorm/Name{subject}/video{number + 1}/sklWorld.mat"), "")
    catalog = scan_built_in_dataset("sysu", ".")
    assert get_fold_sizes(catalog) == {"cross-subject": [(240, 240)], "same-subject": [(240, 240)]}
    for name, subjects in (("cross-subject", 20), ("same-subject", 40)):
        assert len({tuple(fold.test) for fold in catalog.protocols[name]}) == 30
        assert {len({clip.split("/")[0] for clip in fold.test}) for fold in catalog.protocols[name]} == {subjects}


def test_sysu_pairs_images_with_skeletons_by_index():
    directory = Path("3DvideoNorm/Li/video2")
    (directory / "rgb").mkdir(parents=True)
    world_joints = np.random.default_rng(0).uniform(1, 2, (20, 3, 5))
    savemat(directory / "sklWorld.mat", {"SW": world_joints})
    savemat(directory / "sklImage.mat", {"S": 20 * world_joints})
    for index, image in enumerate(factories.generate_noise_images(4)):
        Image.fromarray(image).save(directory / "rgb" / f"{index}.jpg")
    assert not hoi.detect("sysu", root=".", detector="demo-colours", exact=True).failed
    assert not hoi.build_cache(prior="none").failed
    clip = read_cached_clip("sysu", "Li/video2")
    assert (clip.label, clip.video_frames.tolist()) == ("pouring", [0, 1, 2, 3, -1])
    assert clip.skeleton.pixels[4, 0] == pytest.approx(20 * world_joints[:, :2, 4])
