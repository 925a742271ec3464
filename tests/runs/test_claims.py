"""Leases: who holds one, and when an abandoned one is taken over."""

import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from kdbench.runs import claims
from kdbench.runs.claims import Claim, ClaimedError, require_held
from tests.support.launching import until

DAY = 86400


@pytest.fixture
def claim(tmp_path):
    return Claim(tmp_path / "run.claim")


def from_node7(claim):
    with claim.held():
        return claim.path.read_bytes().replace(socket.gethostname().encode(), b"node7")


def leave(claim, content, age):
    claim.path.write_bytes(content)
    os.utime(claim.path, (time.time() - age,) * 2)


def is_taken(claim):
    with suppress(ClaimedError), claim.held(wait=False):
        return True
    return False


def test_a_claim_from_another_machine_holds_until_its_heartbeat_stops(claim, monkeypatch):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 1.0)
    leave(claim, from_node7(claim), age=0)
    assert claim.owner().endswith("on node7")
    assert not is_taken(claim)
    with claim.held():
        assert "node7" not in claim.owner()


def test_an_owner_whose_claim_was_taken_writes_no_more(claim, monkeypatch):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.5)
    with claim.held() as lease:
        require_held(lease)
        claim.path.unlink()
        until(lambda: lease.compromise, 10)
        with pytest.raises(ClaimedError):
            require_held(lease)


@pytest.mark.parametrize(
    ("content", "age"),
    [(b"", DAY), (b"", -DAY), (b"filelock/2\npid=12", 300), (bytes(90), DAY), (b"\xff" * 5000, -DAY)],
    ids=["empty", "from the future", "truncated", "zeroed", "garbage"],
)
def test_a_lease_with_no_owner_and_no_recent_heartbeat_is_taken_at_once(claim, content, age):
    leave(claim, content, age)
    assert claim.owner() is None
    assert is_taken(claim)
    assert not list(claim.path.parent.iterdir())


@pytest.mark.parametrize(("kind", "age"), [("empty", 0), ("whole", DAY), ("whole", -DAY), ("longer", 0)])
def test_a_lease_that_may_have_an_owner_is_watched_before_it_is_taken(claim, monkeypatch, kind, age):
    marker = from_node7(claim)
    content = {"empty": b"", "whole": marker, "longer": marker.replace(b"=120.0", b"=900.0")}[kind]
    clock, monotonic = [0], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + clock[0])
    for beat in range(2):
        leave(claim, content, age + beat)
        assert not is_taken(claim)
        clock[0] += 121 if kind == "longer" else 25
    assert is_taken(claim)


def test_of_the_waiters_for_an_abandoned_lease_one_holds_it_at_a_time(claim):
    leave(claim, b"", DAY)
    inside = threading.Lock()

    def work(_):
        with claim.held():
            assert inside.acquire(blocking=False)
            time.sleep(0.02)
            inside.release()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
