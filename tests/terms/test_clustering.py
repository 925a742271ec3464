import torch
from sklearn.cluster import KMeans
from torch.testing import assert_close

from kdbench.terms.clustering import cluster
from tests.losses.cases import states


def reading(hidden, mask, seen):
    def read(rows):
        seen.append(rows)
        return hidden[rows, : mask[rows].sum(1).max()]

    return read


def test_streaming_equals_three_rounds_of_scikit_learns_k_means():
    hidden, _, mask = states(0, lengths=[1 + row % 7 for row in range(150)], layers=1)
    hidden, seen = (hidden[:, 0] + 1) * mask.unsqueeze(-1), []
    centroids = cluster(reading(hidden, mask, seen), 150, 5, max_length=9)

    points = torch.nn.functional.pad(hidden, (0, 0, 0, 2)).flatten(1)
    expected = KMeans(5, init=points[seen[0]].numpy(), n_init=1, max_iter=3, tol=0).fit(points.numpy())
    assert_close(centroids.flatten(1), torch.from_numpy(expected.cluster_centers_))
    assert max(map(len, seen)) == 32
    assert sum(map(len, seen)) == 5 + 3 * 150


def test_a_slot_that_stays_empty_takes_the_example_that_fits_worst():
    hidden, seen = torch.ones(100, 1, 2), []
    hidden[7], hidden[8] = 50, -50
    centroids = cluster(reading(hidden, torch.ones(100, 1, dtype=torch.bool), seen), 100, 3, max_length=1)
    assert not {7, 8} & set(seen[0].tolist())
    assert sorted(centroids[:, 0, 0].tolist()) == [-50, 1, 50]
