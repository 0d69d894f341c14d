import pytest

import hoi_pipeline as hoi
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.commands.localization import _resolve_interactions, read_interactions
from hoi_pipeline.pipeline.stages.cache_reader import CacheReader
from hoi_pipeline.pipeline.workspace.workspace import open_workspace
from tests.factories import write_file


def test_interactions_get_the_same_clip_ids_and_unit_check(table_dataset):
    hoi.build_cache(table_dataset)
    source = CacheReader(open_workspace(table_dataset), None, partial=False)

    def resolve_row(row):
        path = write_file(table_dataset / "interactions.csv", f"clip,start,end,category\n{row}")
        return _resolve_interactions(read_interactions(table_dataset, path), source)

    assert resolve_row("10,20,60,cup") == {"010": [(20, 60, "cup", "action", False)]}
    with pytest.raises(InputError, match="frames or seconds"):
        resolve_row("010,1,2,cup")
