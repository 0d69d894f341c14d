from pathlib import Path

from hoi_pipeline.pipeline.inference.writers import list_output_paths


def test_only_elan_output_has_a_path_per_clip():
    assert list_output_paths(Path("o.eaf"), ["a", "b"]) == [Path("o-a.eaf"), Path("o-b.eaf")]
    assert list_output_paths(Path("o.csv"), ["a", "b"]) == [Path("o.csv")]
