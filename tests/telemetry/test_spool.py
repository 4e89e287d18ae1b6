import json
import shutil
from pathlib import Path

from bofl.telemetry.spool import Spool


def drain(spool, offset=0.0):
    """Each record's number and its time on the collector's clock."""
    spool.set_offset(offset)
    seen = []
    while batch := spool.next_batch():
        records = map(json.loads, batch.lines.splitlines())
        seen += [(number, record["at"] + batch.offset_seconds) for number, record in enumerate(records, batch.first)]
        spool.confirm(batch)
    return seen


def fill(spool, times, **fields):
    for at in times:
        spool.append({"at": at, **fields})
    return spool


def test_records_stay_until_confirmed_and_then_leave_nothing(tmp_path):
    spool = fill(Spool(tmp_path, "boot"), range(3000), padding="x" * 200)
    spool.set_offset(0.0)
    assert spool.next_batch() == spool.next_batch()
    assert drain(spool) == [(number, number) for number in range(3000)]
    spool.close()
    assert list(tmp_path.glob("*.jsonl")) == []


def test_half_a_line_from_a_kill_costs_no_other_record(tmp_path):
    fill(Spool(tmp_path, "boot"), [1, 2]).close()
    with next(tmp_path.glob("*.jsonl")).open("a") as stream:
        stream.write('{"at": 3')
    assert drain(fill(Spool(tmp_path, "boot"), [4])) == [(0, 1), (1, 2), (0, 4)]


def test_a_full_spool_drops_its_oldest_and_says_so(tmp_path):
    spool = fill(Spool(tmp_path, "boot", megabytes=1), range(4000), padding="x" * 1000)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 1.01 * 2**20
    assert "oldest records are lost" in spool.problems["full"]
    numbers = [number for number, _ in drain(spool)]
    assert numbers == list(range(numbers[0], 4000))
    assert 500 < len(numbers) < 1050


def test_a_record_that_cannot_be_written_leaves_a_gap_in_the_numbers(tmp_path):
    spool = Spool(tmp_path / "spool", "boot")
    (tmp_path / "spool").rmdir()
    assert "cannot write" in fill(spool, [1]).problems["write"]
    (tmp_path / "spool").mkdir()
    assert (drain(fill(spool, [2])), spool.problems) == ([(1, 2)], {})


def test_records_from_before_a_reboot_keep_their_own_boots_offset_or_go_just_before_the_next(tmp_path):
    first = fill(Spool(tmp_path, "first"), [10, 20])
    first.set_offset(1000.0)
    first.close()
    fill(Spool(tmp_path, "never in touch"), [10, 50]).close()
    assert [at for _, at in drain(fill(Spool(tmp_path, "third"), [10]), 5000.0)] == [1010, 1020, 4960, 5000, 5010]


def test_format_1_opens_whole_and_a_later_one_is_left_alone(tmp_path):
    shutil.copytree(Path(__file__).with_name("spool-1"), tmp_path, dirs_exist_ok=True)
    later = tmp_path / "000000000009.jsonl"
    later.write_text('{"format": "bofl-spool", "version": 4}\n{}\n')
    spool = Spool(tmp_path, "now")
    assert drain(spool) == [(7, 1010.0), (8, 1010.3)]
    assert (later.exists(), "later release" in spool.problems["foreign"]) == (True, True)


def test_an_earlier_stream_that_is_dropped_whole_still_shows_how_long_it_was(tmp_path):
    fill(Spool(tmp_path, "boot"), range(300), padding="x" * 1000).close()
    fill(Spool(tmp_path, "boot", megabytes=1), range(3000), padding="x" * 1000).close()
    spool = Spool(tmp_path, "boot")
    spool.set_offset(0.0)
    assert spool.next_batch()[1:] == (300, 0.0, b"")
