"""Dask clusters on which edge-ser is missing."""

import subprocess
import sys

import pytest
from distributed import Client, Worker

from edge_ser import SerError, __version__
from edge_ser.calls.batch import cluster
from edge_ser.calls.batch.scorer import CallScorer
from edge_ser.calls.config import ScoringConfig
from edge_ser.calls.inputs.discovery import find_calls
from support import SPEECH_PATH

CLUSTER_SCRIPT = """
import sys
sys.modules["edge_ser"] = None  # Any import of it fails.
from distributed import LocalCluster

options = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def scheduler_address():
    """The address of a scheduler with one worker, neither of which can import edge_ser."""
    command = [sys.executable, "-c", CLUSTER_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process.stdout.readline().decode().strip()


def test_workers_need_edge_ser_but_the_scheduler_does_not(scheduler_address):
    scorer, ([call], _) = CallScorer(ScoringConfig()), find_calls([SPEECH_PATH], ())
    with pytest.raises(SerError, match=f"{__version__} on every worker .*edge_ser"):
        list(cluster.score_on_cluster([call], scorer, scheduler_address))

    async def start_worker():
        return await Worker(scheduler_address, host="127.0.0.1", dashboard_address="127.0.0.1:0")

    with Client(scheduler_address, set_as_default=False) as client:
        client.retire_workers(list(client.nthreads()))
        worker = client.sync(start_worker)
        results = list(cluster.score_on_cluster([call], scorer, scheduler_address))
        client.sync(worker.close)
    assert results == [(call, scorer.score(call))]
    assert results[0][1].channels[0].segments


def test_worker_rejects_another_client_version():
    with pytest.raises(ImportError, match=f"a worker has version {__version__}"):
        cluster._score_batch("0.0.1", CallScorer(ScoringConfig()), [])
