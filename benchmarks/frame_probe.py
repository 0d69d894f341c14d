"""The baseline for video: class-balanced logistic regression on the frozen embeddings of whole frames."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from numpy.typing import NDArray

from hoi_pipeline.features.alignment import find_nearest_indices
from hoi_pipeline.features.storage import read_clip
from hoi_pipeline.training.tasks.decoding import decode_viterbi, estimate_transition_scores

_FRAMES_PER_CLIP = 4


def read_frame_embeddings(cache_path: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the times (S,) and whole-frame embeddings (S, D) of the clip that is cached at `cache_path`."""
    with h5py.File(cache_path.parents[1] / "embeddings" / cache_path.name, locking=False) as file:
        return file["times"][:], file["embeddings"][:, 0].astype(np.float32)


def fit_logistic_regression(features: NDArray[Any], labels: NDArray[Any], class_count: int) -> Callable[..., Any]:
    """Return a function from features to probabilities. The L2 penalty is scikit-learn's default, C = 1."""
    mean = features.mean(0)
    deviation = features.std(0) + 1e-6
    inputs = torch.from_numpy((features - mean) / deviation)
    targets = torch.from_numpy(labels).long()
    class_weights = 1 / torch.bincount(targets, minlength=class_count).clamp(min=1)
    layer = torch.nn.Linear(features.shape[1], class_count)
    torch.nn.init.zeros_(layer.weight)
    torch.nn.init.zeros_(layer.bias)
    optimizer = torch.optim.LBFGS(layer.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def compute_loss() -> torch.Tensor:
        optimizer.zero_grad()
        penalty = layer.weight.square().sum() / (2 * len(targets))
        loss = torch.nn.functional.cross_entropy(layer(inputs), targets, class_weights) + penalty
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return lambda rows: layer(torch.from_numpy((rows - mean) / deviation)).softmax(1).detach().numpy()


def measure_probe_accuracy(train_paths: list[Path], test_paths: list[Path]) -> float:
    """Classify each cached clip by the mean embedding of evenly spaced frames."""
    features = []
    class_names = []
    for path in [*train_paths, *test_paths]:
        _, embeddings = read_frame_embeddings(path)
        indices = ((np.arange(_FRAMES_PER_CLIP) + 0.5) * len(embeddings) / _FRAMES_PER_CLIP).astype(int)
        features.append(embeddings[indices].mean(0))
        class_names.append(read_clip(path).label)
    classes, labels = np.unique(class_names, return_inverse=True)
    train_count = len(train_paths)
    classify = fit_logistic_regression(np.array(features[:train_count]), labels[:train_count], len(classes))
    return 100 * float(np.mean(classify(np.array(features[train_count:])).argmax(1) == labels[train_count:]))


def predict_probe_segments(
    train_paths: list[Path], test_paths: list[Path], label_track: int, background_index: int
) -> list[NDArray[Any]]:
    """Label each frame of the test clips on one label track, with the segmenter's own Viterbi decoding."""
    features = []
    sample_labels = []
    frame_labels = []
    for path in train_paths:
        clip = read_clip(path)
        times, embeddings = read_frame_embeddings(path)
        labels = np.where(clip.labels[:, label_track] < 0, background_index, clip.labels[:, label_track])
        features.append(embeddings)
        sample_labels.append(labels[find_nearest_indices(clip.times, times)])
        frame_labels.append(labels)
    class_count = background_index + 1
    classify = fit_logistic_regression(np.concatenate(features), np.concatenate(sample_labels), class_count)
    transitions = estimate_transition_scores(frame_labels, class_count)
    predictions = []
    for path in test_paths:
        times, embeddings = read_frame_embeddings(path)
        probabilities = classify(embeddings)[find_nearest_indices(times, read_clip(path).times)]
        predictions.append(decode_viterbi(probabilities, transitions))
    return predictions
