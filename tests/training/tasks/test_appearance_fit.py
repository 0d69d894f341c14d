import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot

from hoi_pipeline.training.models.appearance import AppearanceProbes
from hoi_pipeline.training.tasks.appearance_fit import assign_held_out_folds, choose_votes, fit_probes
from hoi_pipeline.training.tasks.base import Examples


def build_examples(labels, subjects, groups, clips):
    return Examples(None, labels, groups, clip_indices=clips, subject_indices=subjects)


@pytest.mark.parametrize("unit_index", range(3))
def test_folds_hold_out_the_coarsest_unit_with_several_values(unit_index):
    sample_indices = np.arange(96)
    units = [sample_indices // size * (index >= unit_index) for index, size in enumerate((16, 8, 4))]
    folds = assign_held_out_folds(build_examples(sample_indices % 3, *units), sample_indices)
    assert set(folds) == set(range(5))
    assert all(len(set(folds[units[unit_index] == unit])) == 1 for unit in units[unit_index])


@pytest.mark.parametrize(("holds_out_subjects", "expected_vote"), [(True, False), (False, True)])
def test_subject_identity_gets_a_vote_only_if_folds_share_subjects(holds_out_subjects, expected_vote):
    torch.manual_seed(0)
    sample_indices = torch.arange(240)
    subjects = sample_indices // 20
    labels = torch.where(torch.rand(240) < 0.8, subjects % 3, torch.randint(3, (240,)))
    descriptors = 3 * one_hot(subjects, 16)[:, None] + torch.randn(240, 3, 16) / 4
    probes = AppearanceProbes(embedding_size=8, label_track_count=1, class_count=3)
    folds = (subjects if holds_out_subjects else sample_indices) % 5
    scores = fit_probes(probes, 0, descriptors, torch.ones(240, 3, dtype=torch.bool), labels, folds)
    probabilities = (one_hot(labels) + torch.randn(240, 3)).softmax(1)
    votes = choose_votes(probabilities, probes.log_prior[0], scores, labels, sample_indices)
    assert bool(votes[2:].any()) == expected_vote
