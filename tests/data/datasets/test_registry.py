import pytest

import hoi_pipeline as hoi
from hoi_pipeline.configs.resources import read_vocabulary
from hoi_pipeline.data.datasets import BUILT_IN_DATASETS, find_dataset_class
from hoi_pipeline.features.priors import read_prior, select_categories
from tests.support.built_in_datasets import get_fold_sizes, scan_built_in_dataset


@pytest.mark.parametrize("name", BUILT_IN_DATASETS)
def test_missing_dataset_error_has_download_url(name, cli):
    assert "http" in cli("check", "--dataset", name, status=2)


@pytest.mark.parametrize("name", BUILT_IN_DATASETS)
def test_prior_selects_categories_from_every_vocabulary(name, shared):
    prior = read_prior(name)
    provided_categories = find_dataset_class(name).categories
    objects365_v2 = (shared / "unidet" / "objects365-v2.txt").read_text().splitlines()
    for vocabulary in (
        read_vocabulary("objects365-v1"),
        objects365_v2,
        ["person", "cup", "chair", "dining table", "giraffe"],
    ):
        selected_categories = {category.lower() for category in select_categories(prior, vocabulary).categories[1:]}
        assert selected_categories
        assert not selected_categories & {"person", "giraffe"}
    assert (
        not provided_categories or select_categories(prior, provided_categories).categories[1:] == provided_categories
    )


def test_real_datasets_have_documented_counts(unpacked, shared):
    ucla = hoi.check("nw-ucla", root=unpacked("nw-ucla/all_sqe.tar.xz"))
    assert [ucla["protocols"]["cross-view"][0][split_name] for split_name in ("train", "test")] == [1020, 464]
    cad = hoi.check(unpacked("cad120/cad120.tar.xz") / "cad120")
    assert (cad["clips"], cad["frames"], sum(cad["segments"].values()), len(cad["segments"])) == (
        124,
        65_133,
        1191,
        10,
    )
    assert [fold["test"] for fold in cad["protocols"]["cross-subject"]] == [31] * 4
    assert cad["problems"] == ucla["problems"] == []
    jhmdb = scan_built_in_dataset("jhmdb", unpacked("jhmdb/jhmdb.tar.xz"))
    assert get_fold_sizes(jhmdb) == {"splits": [(534, 270), (536, 268), (539, 265)]}
    ikea = scan_built_in_dataset("ikea-asm", shared / "ikea-asm")
    assert (get_fold_sizes(ikea), len(ikea.segment_classes), ikea.segment_classes[0]) == (
        {"cross-environment": [(254, 117)]},
        33,
        "NA",
    )
