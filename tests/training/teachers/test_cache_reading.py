"""How cached summaries get from their file to a device."""

import errno
import os
import threading

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

from kdbench.training.teachers.cache.entry import CacheEntry, DamagedError
from kdbench.training.teachers.cache.layout import Field, Layout
from kdbench.training.teachers.cache.prefetch import Prefetcher

CPU = torch.device("cpu")
LENGTHS = np.array([3, 5, 1, 4])
FIELDS = (
    Field((None,), torch.bool, False),
    Field((2,), torch.float32, 0),
    Field((2, None, 3), torch.bfloat16, 0),
    Field((2, None, None), torch.float32, -1e9),
)
LAYOUT = Layout(FIELDS, pytree.tree_structure([0] * len(FIELDS)), "")


@pytest.fixture
def summary():
    torch.manual_seed(0)
    tensors = [torch.full((len(LENGTHS), *own.shape_at(5)), own.filler, dtype=own.dtype) for own in FIELDS]
    for field, tensor in zip(FIELDS, tensors, strict=True):
        for example, length in zip(tensor, LENGTHS.tolist(), strict=True):
            example[field.region(length)] = torch.randn(field.shape_at(length))
    return tensors


@pytest.fixture
def entry(tmp_path, summary):
    entry = CacheEntry(tmp_path, "key", LAYOUT, LENGTHS)
    entry.begin()
    entry.write(range(len(LENGTHS)), LAYOUT.to_bytes(summary, LENGTHS.tolist()))
    entry.finish()
    assert entry.open()
    yield entry
    entry.close()


def test_only_real_tokens_are_read_and_the_pads_are_put_back(entry, summary):
    rows = [2, 1, 0, 2]
    batch = entry.read(rows, CPU)
    assert [len(values) for values in batch.values] == [10, 2 * 4, 2 * 10 * 3, 2 * (1 + 25 + 9 + 1)]
    torch.testing.assert_close(
        LAYOUT.padded(batch, CPU), [tensor[rows] for tensor in summary], atol=0, rtol=0
    )


def test_a_file_that_the_server_has_lost_or_cut_counts_as_damaged(entry, monkeypatch):
    def stale(*_):
        raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))

    with monkeypatch.context() as patch, pytest.raises(DamagedError):
        patch.setattr(os, "preadv", stale), entry.read([0], CPU)
    os.truncate(entry.path, 10)
    with pytest.raises(DamagedError):
        entry.read([3], CPU)


def test_requested_rows_are_read_once_in_another_thread_and_old_requests_are_dropped(entry, monkeypatch):
    readers, read = [], entry.read

    def noting(rows, device):
        readers.append((rows, threading.current_thread()))
        return read(rows, device)

    monkeypatch.setattr(entry, "read", noting)
    prefetcher = Prefetcher(CPU)
    for row in (0, 1, 2):
        prefetcher.request([(entry, [row])])
    assert [prefetcher.read(entry, [row]).lengths.item() for row in (1, 2, 0, 3)] == [5, 1, 3, 4]
    prefetcher.stop()
    assert [rows for rows, _ in readers] == [[0], [1], [2], [0], [3]]
    assert [thread.is_alive() for _, thread in readers] == [False, False, False, True, True]
