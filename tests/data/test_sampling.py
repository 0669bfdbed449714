import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kmae.data import sampling

seeds = st.integers(0, 10**6)
class_sizes = st.lists(st.integers(1, 120), min_size=2, max_size=12)


def labels_of(sizes, seed):
    return np.random.default_rng(seed).permutation(np.repeat(range(len(sizes)), sizes))


@given(class_sizes, seeds)
def test_label_subsets_are_nested_stratified_and_hold_two_of_each_class(sizes, seed):
    labels, fractions = labels_of(sizes, seed), (0.01, 0.1, 0.5, 1)
    subsets = [sampling.label_subset(labels, fraction, seed) for fraction in fractions]
    assert all(set(small) <= set(large) for small, large in itertools.pairwise(subsets))
    for fraction, subset in zip(fractions, subsets, strict=True):
        wanted = np.maximum(np.array(sizes) * fraction, np.minimum(sizes, 2))
        assert np.abs(np.bincount(labels[subset]) - wanted).max() <= 0.5


def test_label_subsets_follow_the_seed():
    labels = labels_of([100, 100], 0)
    first, again, other = (sampling.label_subset(labels, 0.1, seed).tolist() for seed in (0, 0, 1))
    assert first == again != other


@given(seeds)
def test_a_multilabel_subset_keeps_even_the_rarest_finding(seed):
    labels = (np.random.default_rng(seed).random((300, 3)) < [0.6, 0.3, 0]).astype(int)
    labels[[5, 200], 2] = 1
    assert {5, 200} <= set(sampling.label_subset(labels, 0.01, seed))


@given(class_sizes, st.integers(24, 70), st.integers(1, 9), seeds)
def test_batches_stay_balanced_to_the_end_and_use_a_class_evenly(sizes, batch_size, min_steps, seed):
    labels = labels_of(sizes, seed)
    batches = sampling.balanced_batches(labels, batch_size, min_steps, np.random.default_rng(seed))
    assert batches.shape == (max(min_steps, -(-len(labels) // batch_size)), batch_size)
    assert all(np.ptp(np.bincount(labels[batch], minlength=len(sizes))) <= 1 for batch in batches)
    uses = np.bincount(batches.ravel(), minlength=len(labels))
    assert all(np.ptp(uses[labels == label]) <= 1 for label in range(len(sizes)))


@given(seeds)
def test_with_many_classes_each_image_still_has_a_positive(seed):
    labels = labels_of([3] * 40, seed)
    for batch in sampling.balanced_batches(labels, 16, 1, np.random.default_rng(seed)):
        assert np.unique(labels[batch], return_counts=True)[1].min() >= 2


@given(st.integers(1, 300), st.integers(1, 70), seeds)
def test_an_epoch_holds_every_image_and_no_batch_holds_one_twice(count, batch_size, seed):
    batches = sampling.shuffled_batches(np.zeros(count), batch_size, 1, np.random.default_rng(seed))
    assert sorted(batches.ravel()[:count]) == list(range(count))
    assert batches.size < count + batch_size
    assert all(len(set(batch)) == len(batch) for batch in batches)


@given(st.integers(2, 5), seeds)
def test_folds_keep_patients_whole_and_classes_spread(folds, seed):
    groups = np.random.default_rng(seed).integers(90, size=200)
    labels = (groups % 3 == 0).astype(int)
    numbers = sampling.fold_numbers(labels, groups, folds)
    assert all(len(set(numbers[groups == group])) == 1 for group in set(groups))
    assert all(abs(labels[numbers == fold].mean() - labels.mean()) < 0.1 for fold in range(folds))


@given(st.integers(1, 500), st.integers(1, 70), st.integers(0, 5), seeds)
def test_evened_batches_count_each_image_once_and_fill_up_with_marked_repeats(count, batch_size, extra, seed):
    batches = sampling.in_batches(np.random.default_rng(seed).permutation(count), batch_size)
    even = sampling.evened(batches, len(batches[0]) + extra)
    assert even.shape == (len(batches), min(batch_size, count) + extra)
    assert sorted(even[even >= 0]) == list(range(count))
    assert np.ptp((even >= 0).sum(axis=1)) <= 1
    assert all(set(sampling.unmarked(row)) == set(row[row >= 0]) for row in even)
