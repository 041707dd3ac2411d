"""A running process keeps up with a folder that is too large to be examined in full for every query."""

import os
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

import known_store
from known_store import MINUTE_MS, START_MS, TOKENS_PER_SAMPLE, row
from segments import TABLE
from serving import Server

FILES = 600
TOTAL = sum(range(FILES)) * TOKENS_PER_SAMPLE


def write(path, rows):
    pq.write_table(known_store.table(rows), path)


def segment(root, index, level=0):
    return root / TABLE / f"seg_L{level}_{index + 1:019}.parquet"


def total(server):
    asked = {"query": 'sum_over_time({job_id="/known"}[1d])', "time": (START_MS + 1000 * MINUTE_MS) / 1000}
    (line,) = server.data("query", asked)["result"]
    return float(line["value"][1])


@pytest.fixture
def store(tmp_path):
    (tmp_path / TABLE).mkdir()
    for index in range(FILES):
        write(segment(tmp_path, index), [row(index)])
    return tmp_path


@pytest.mark.parametrize("folder", ["", TABLE])
def test_new_removed_and_rewritten_files_show_in_the_next_answer(cli, store, folder):
    with Server(cli, store / folder) as server:
        assert total(server) == TOTAL
        write(segment(store, FILES), [row(FILES, value=7)])
        assert total(server) == TOTAL + 7
        write(segment(store, FILES), [row(FILES, value=8)])
        assert total(server) == TOTAL + 8
        segment(store, 1).unlink()
        assert total(server) == TOTAL + 8 - TOKENS_PER_SAMPLE


@pytest.mark.parametrize("has_link", [False, True])
def test_compactions_change_no_answer(cli, store, has_link):
    """A folder with a link in it is not watched, so it is listed as one on a network mount is."""
    if has_link:
        last = segment(store, FILES - 1)
        last.symlink_to(last.rename(store / "elsewhere"))

    def compact(first):
        write(store / TABLE / "draft.tmp", [row(index) for index in range(first, first + 5)])
        os.rename(store / TABLE / "draft.tmp", segment(store, first, level=1))
        for index in range(first, first + 5):
            segment(store, index).unlink()

    with Server(cli, store) as server, ThreadPoolExecutor(1) as compactor:
        for first in range(0, 200, 5):
            compaction = compactor.submit(compact, first)
            assert total(server) == TOTAL
            compaction.result()
