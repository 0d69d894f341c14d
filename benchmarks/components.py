"""Single components beside straightforward implementations.

python -m benchmarks.components ntu|sgn|hour...
"""

import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import measure_cpu_time, print_figures, run_selected
from benchmarks.synthetic import write_ntu_skeleton


def measure_ntu_reader() -> None:
    from hoi_pipeline.data.formats.kinect import read_bodies

    def read_line_by_line(path: Path) -> np.ndarray:
        with path.open() as file:
            bodies = []
            for _ in range(int(file.readline())):
                for _ in range(int(file.readline())):
                    [float(field) for field in file.readline().split()]
                    bodies.append(
                        [[float(field) for field in file.readline().split()] for _ in range(int(file.readline()))]
                    )
        return np.array(bodies, np.float32)

    with tempfile.TemporaryDirectory() as directory:
        path = write_ntu_skeleton(Path(directory, "a.skeleton"), frame_count=85)
        readers = (lambda: read_line_by_line(path), lambda: read_bodies(path, 25, (0, 1, 2, 5, 6)))
        baseline_seconds, seconds = np.median([[measure_cpu_time(read)[1] for read in readers] for _ in range(200)], 0)
    print_figures("An NTU skeleton file", milliseconds=1000 * seconds, speed=baseline_seconds / seconds)


def measure_sgn_step() -> None:
    """Time both implementations in fp32, and ours also at the precision that training uses on this machine."""
    import torch

    from benchmarks.reference_sgn import ReferenceSGN
    from hoi_pipeline.devices import has_bf16, select_device
    from hoi_pipeline.training.models.layers.sgn import SGN

    device = select_device("cpu")
    optimized = SGN(joints=20, channels=3, frames=50, classes=10)
    reference = ReferenceSGN(optimized)
    joints = torch.randn(16, 50, 20, 3)
    target = torch.arange(16) % 10
    difference = (optimized.eval()(joints) - reference.eval()(joints)).abs().max().item()
    optimizers = {model.train(): torch.optim.Adam(model.parameters(), fused=True) for model in (reference, optimized)}

    def run_step(model: torch.nn.Module, mixed: bool) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            loss = torch.nn.functional.cross_entropy(model(joints), target)
        optimizers[model].zero_grad()
        loss.backward()
        optimizers[model].step()

    variants = ((reference, False), (optimized, False), (optimized, has_bf16(device)))
    baseline_seconds, seconds, mixed = np.median(
        [[measure_cpu_time(lambda variant=variant: run_step(*variant))[1] for variant in variants] for _ in range(7)], 0
    )
    print_figures(
        "An SGN step",
        reference_seconds=baseline_seconds,
        speed=baseline_seconds / seconds,
        mixed_speed=baseline_seconds / mixed,
        difference=f"{difference:.0e}",
    )


def measure_long_recording() -> None:
    """Label a CAD-120 clip, repeated to one hour, from its cache file with the default segmenter."""
    import hoi_pipeline as hoi
    from benchmarks.accuracy import prepare_cache
    from hoi_pipeline.features.storage import read_clip, write_clip
    from hoi_pipeline.training.data.pack import Pack

    dataset_options = prepare_cache("cad120")
    task = hoi.load(hoi.train(**dataset_options, task="segmentation", settings={"gaps": "ignore"}).run).task
    clip = read_clip(dataset_options["work"] / "cad120" / "cache" / "0510175411.h5")
    frames = np.arange(108_000) % len(clip.times)
    skeleton = replace(
        clip.skeleton,
        **{name: getattr(clip.skeleton, name)[frames] for name in ("joints", "valid", "pixels")},
    )
    objects = replace(clip.objects, **{name: getattr(clip.objects, name)[frames] for name in clip.objects.__slots__})
    long_clip = replace(
        clip,
        times=np.arange(108_000) / 30,
        video_frames=frames,
        labels=clip.labels[frames],
        skeleton=skeleton,
        objects=objects,
    )
    with tempfile.TemporaryDirectory() as directory:
        write_clip(Path(directory, "hour.h5"), long_clip, "")
        start_time = time.process_time()
        task.predict(Pack.from_clips([read_clip(Path(directory, "hour.h5"))], task.shape.columns), np.array([0]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print_figures("Labelling an hour", times_real_time=3600 / (time.process_time() - start_time), megabytes=peak)


if __name__ == "__main__":
    run_selected({"ntu": measure_ntu_reader, "sgn": measure_sgn_step, "hour": measure_long_recording})
