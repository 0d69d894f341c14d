import numpy as np

from hoi_pipeline.configs.layout import infer_layout
from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.video import Timeline
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.features.embeddings.people import PersonLocators
from hoi_pipeline.features.embeddings.regions import crop_regions


def test_regions_of_a_person_do_not_show_their_neighbour():
    body = np.array([[50.0, 30], [60, 60], [40, 60]])
    joints = np.array([[body, body + np.array([100, 0])]] * 2)
    joints[1, 1] = 0
    skeleton = Skeleton.measured(joints, infer_layout(("head", "left_hand", "right_hand")), units="px")
    locators = PersonLocators(Clip(id="a"), skeleton, None, Timeline(times=np.arange(2) / 30, size=(200, 100)))
    image = np.full((100, 200, 3), 10, np.uint8)
    image[:, 100:] = 200
    for person_index, brightness in enumerate((10, 200)):
        regions = crop_regions(image, locators.locate_person(person_index, 0), 14)
        assert [np.unique(region).tolist() for region in regions] == [[brightness]] * 4
    assert locators.locate_person(0, 1).scene_columns == (0, 200)
    assert locators.locate_person(1, 1) is None
