import pytest

from hoi_pipeline.data.notes import collect_usage
from tests.support.label_files import scan_dataset


def scan_bundles(**bundles):
    files = {f"splits/{name.replace('_', '.split')}.bundle": text for name, text in bundles.items()}
    return scan_dataset(files, clip_ids=("a", "b", "c.1"))


def test_split_numbers_become_folds_of_the_default_protocol():
    with collect_usage() as usage:
        catalog = scan_bundles(
            train_10="a.txt\nb.txt\n",
            test_10="c.1.txt\nmissing.txt",
            Train_2="#bundle\r\n./data/groundTruth/b.txt\r\n\r\nc.1\r\n",
            test_2="a.TXT\n",
        )
    assert catalog.problems == []
    assert next(iter(catalog.protocols)) == "ms-tcn"
    folds = [(fold.train, fold.test) for fold in catalog.protocols["ms-tcn"]]
    assert folds == [(["b", "c.1"], ["a"]), (["a", "b"], ["c.1"])]
    assert list(usage.unused_content) == ["Entries that name no clip are not used: missing."]


@pytest.mark.parametrize(
    ("bundles", "expected_message"),
    [
        ({"train_1": "a.txt"}, "has no test clip"),
        ({"train_1": "x.txt", "test_1": "a.txt"}, "has no train clip"),
        ({"train_1": "a.txt\nb.txt", "test_1": "a.txt"}, "also in the test bundle"),
    ],
)
def test_invalid_bundles_are_a_problem(bundles, expected_message):
    (problem,) = scan_bundles(**bundles).problems
    assert expected_message in problem
