"""Any mmdet config with its checkpoint."""

from pathlib import Path
from typing import Any

from hoi_pipeline.configs.stages import DetectorSettings
from hoi_pipeline.data.io.files import hash_content, hash_values
from hoi_pipeline.data.io.video import Image
from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.detectors import mmcv_ops
from hoi_pipeline.detection.detectors.checkpoints import get_state_dict, load_weights, read_checkpoint
from hoi_pipeline.detection.detectors.mmdet_base import MmdetDetector, build_model


class ConfigDetector(MmdetDetector):
    def __init__(self, settings: DetectorSettings, device: str) -> None:
        if settings.weights is None:
            raise DetectorError(f"{settings.detector} is an mmdet config. Pass its checkpoint with --weights.")
        mmcv_ops.install_operators()
        try:
            config = _read_config(Path(settings.detector))
            model = build_model(config.model)
            transforms = _build_test_transforms(config, settings.size)
            from mmcv.transforms import Compose

            self.pipeline = Compose(transforms)
        except DetectorError:
            raise
        except Exception as error:  # a config is Python, so anything can be raised
            raise DetectorError(
                f"{settings.detector} does not build as an mmdet 3 config ({error!r}). Check it and its _base_ files."
            ) from error
        path = Path(settings.weights)
        checkpoint = read_checkpoint(path)
        weights = get_state_dict(checkpoint)
        load_weights(model, weights, path, f"Use the checkpoint that was trained with {settings.detector}.")
        self.vocabulary = _resolve_class_names(checkpoint.get("meta") or {}, config, model, settings.detector)
        self.weights_hash = hash_values(hash_content(path), repr(config.model), repr(transforms))
        super().__init__(model, settings, device)

    def prepare(self, image: Image) -> Any:
        # mmdet's pipelines start from BGR.
        return self.pipeline({"img": image[..., ::-1].copy(), "img_id": 0})


def _read_config(path: Path) -> Any:
    from unittest import mock

    import mmdet
    from mmengine import Config

    # mmengine resolves `mmdet::` bases through pkg_resources, which setuptools has dropped.
    patches: dict[str, Any] = {"is_installed": lambda _: True, "get_installed_path": lambda _: mmdet.__path__[0]}
    with mock.patch.multiple("mmengine.config.config", **patches):
        return Config.fromfile(path)


def _get_test_dataset_config(config: Any) -> Any:
    dataset_config = config.test_dataloader.dataset
    while "pipeline" not in dataset_config:
        dataset_config = dataset_config.dataset if "dataset" in dataset_config else dataset_config.datasets[0]
    return dataset_config


def _build_test_transforms(config: Any, size: int | None) -> list[dict[str, Any]]:
    transforms = [
        dict(transform)
        for transform in _get_test_dataset_config(config).pipeline[1:]
        if "LoadAnnotations" not in str(transform["type"])
    ]
    for transform in transforms:
        if size and "scale" in transform:
            transform["scale"] = tuple(round(side * size / min(transform["scale"])) for side in transform["scale"])
        if size and str(transform["type"]).endswith("Pad") and transform.get("size"):
            transform.update(size=None, size_divisor=32)
    return [{"type": "mmdet.LoadImageFromNDArray"}, *transforms]


def _resolve_class_names(meta: dict[str, Any], config: Any, model: Any, source: str) -> tuple[str, ...]:
    from mmdet.registry import DATASETS

    dataset_config = _get_test_dataset_config(config)
    metadata = {key.lower(): value for key, value in (meta | meta.get("dataset_meta", {})).items()}
    dataset_class = (
        DATASETS.get(dataset_config.type) if isinstance(dataset_config.get("type"), str) else dataset_config.get("type")
    )
    class_names = (
        metadata.get("classes")
        or (dataset_config.get("metainfo") or {}).get("classes")
        or getattr(dataset_class, "METAINFO", {}).get("classes", ())
    )
    class_counts = {
        module.num_classes
        for name, module in model.named_modules()
        if "bbox_head" in name and hasattr(module, "num_classes")
    }
    if (
        not isinstance(class_names, list | tuple)
        or not class_names
        or (class_counts and len(class_names) not in class_counts)
    ):
        raise DetectorError(
            f"Neither {source} nor its checkpoint names the model's classes. "
            "Set test_dataloader.dataset.metainfo.classes in the config."
        )
    return tuple(name.strip() for name in class_names)
