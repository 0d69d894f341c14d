"""The built-in datasets. To add one, subclass `Dataset` in a new module and register it in `BUILT_IN_DATASETS`."""

import pkgutil
from collections.abc import Callable
from pathlib import Path

from hoi_pipeline import plugins
from hoi_pipeline.data.dataset import Dataset

BUILT_IN_DATASETS = {
    "ntu60": "ntu:Ntu60",
    "ntu120": "ntu:Ntu120",
    "sysu": "sysu:Sysu",
    "nw-ucla": "nw_ucla:NwUcla",
    "uav-human": "uav_human:UavHuman",
    "jhmdb": "jhmdb:Jhmdb",
    "bimanual": "bimanual:Bimanual",
    "ikea-asm": "ikea_asm:IkeaAsm",
}


def find_dataset_class(name: str) -> Callable[[str, Path], Dataset] | None:
    """Return the built-in or plug-in reader registered as `name`, or None."""
    if name in BUILT_IN_DATASETS:
        return pkgutil.resolve_name(f"{__name__}.{BUILT_IN_DATASETS[name]}")
    return None if Path(name).is_absolute() else plugins.find_plugin("reader", name)
