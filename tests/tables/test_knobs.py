"""A table names its knobs, however many it has, and takes no other column for one."""

import random

import pytest

from bofl.pacing import Cost, Knob, Setting, Space
from bofl.tables import TableError, authors, read_full_table, read_table, render_table, write_table
from rigs import MEASUREMENTS, needs_measurements

MHZ = 10**6


def read(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_text(text)
    return [(setting.columns(), cost) for setting, cost in read_table(tmp_path / name).items()]


def two_levels_of(columns):
    ends = [{column: step * (500 * MHZ if column.endswith("_hz") else 4) for column in columns} for step in (1, 2)]
    settings = Space.spanning(map(Setting.from_columns, ends)).settings
    return {setting: Cost(1 / place, 2.0 + place) for place, setting in enumerate(settings, 1)}


@pytest.mark.parametrize(
    "columns",
    [
        ["gpu_hz", "bus_lanes"],
        ["gpu_max_hz"],
        ["cpu_hz", "gpu_hz", "mem_hz"],
        ["sm_hz", "mem_hz"],
        ["cpu_hz", "gpu_hz", "mem_hz", "npu_hz", "dsp_hz"],
        ["npu_hz", "cpu_a_hz", "cpu_b_hz", "power_limit_watts", "online_cores"],
    ],
)
def test_any_knobs_come_back_from_csv_under_their_names(tmp_path, columns):
    table, path = two_levels_of(columns), tmp_path / "table.csv"
    write_table(path, table)
    assert path.read_text().splitlines()[0] == " (knob),".join([*columns, "seconds,joules"])
    assert (read_full_table(path), list(max(read_table(path)).columns())) == (table, columns)


def test_the_authors_json_holds_some_of_its_clocks_and_refuses_other_knobs(tmp_path):
    path = tmp_path / "table.json"
    write_table(path, {Setting.from_columns({"emc_hz": 800 * MHZ, "cpu_hz": 900 * MHZ}): Cost(1.0, 2.0)})
    with pytest.raises(TableError, match=r"no place for this table's npu_hz: name a \.csv file"):
        write_table(path, two_levels_of(["gpu_hz", "npu_hz"]))
    assert path.read_text() == '{"900000,0,800000000": [1.0, 2.0]}\n'


# Words that mean something else in a table that a person made.
NAMES = "cpu gpu emc mem ram npu time energy power second mean total batch run max actual clock freq a e knob x_ khz"
UNITS = "hz hz hz mhz s ms j joules w mw watts count flag level id percent e knob"


def random_table(draw):
    names = dict.fromkeys("_".join(draw.sample(NAMES.split(), draw.choice([1, 1, 2]))) for _ in range(5))
    knobs = [(name, draw.choice(UNITS.split())) for name in names][: draw.randint(1, 5)]
    if draw.random() < 0.4:
        knobs = [(name, "hz") for name in ("cpu", "gpu", draw.choice(["emc", "emc", "mem"]))][draw.randrange(3) :]
    levels = draw.choice([[0, 1, 2], [1, 50, 1234], [300 * MHZ, 921_600_000, 1479 * MHZ], [0, 10**9 + 1, 10**15]])
    settings = Space([Knob.named(name, levels, unit) for name, unit in knobs]).settings
    costs = [1, 1.234, 1e-5, 1000.0, draw.random()]
    return {one: Cost(*draw.choices(costs, k=2)) for one in draw.sample(settings, draw.randint(1, 3))}


@pytest.mark.parametrize("name", ["table.csv", "table.json"])
def test_any_table_that_is_written_reads_back_the_same(tmp_path, name):
    written = 0
    for table in map(random_table, map(random.Random, range(500))):
        if name.endswith(".json") and authors.misfits(table):
            with pytest.raises(TableError, match="has no place"):
                render_table(tmp_path / name, table)
            continue
        (tmp_path / name).write_bytes(render_table(tmp_path / name, table))
        again, written = read_table(tmp_path / name), written + 1
        assert (again, list(max(again).columns())) == (table, list(max(table).columns()))
    assert written == 500 if name.endswith(".csv") else written > 20


def test_a_jetsons_csv_has_all_three_clocks_as_in_the_first_release(tmp_path):
    write_table(tmp_path / "table.csv", {Setting.from_columns({"gpu_hz": 900 * MHZ}): Cost(1.0, 2.0)})
    assert (tmp_path / "table.csv").read_text() == "cpu_hz,gpu_hz,emc_hz,seconds,joules\n0,900000000,0,1.0,2.0\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        # The first two are as the first release wrote them, for a board that cannot set its memory clock.
        (
            "t.csv",
            "cpu_hz,gpu_hz,emc_hz,seconds,joules\n1479000000,921600000,0,0.25,2.5\n1479000000,460800000,0,0.5,2.25\n",
        ),
        ("t.json", '{"1479000,921600000,0": [0.25, 2.5], "1479000,460800000,0": [0.5, 2.25]}\n'),
        ("t.csv", "cpu,gpu,emc,seconds,joules\n1479,921.6,,0.25,2.5\n1479,460.8,,0.5,2.25"),
        ("t.csv", "cpu,gpu,mem,npu_hz,seconds,joules\n1479,921.6,0.0,,0.25,2.5\n1479,460.8,0.0,0,0.5,2.25"),
        ("t.csv", "joules,seconds,gpu,cpu\n2.5,0.25,921.6,1479\n2.25,0.5,460.8,1479"),
    ],
)
def test_a_column_that_is_all_0_empty_or_absent_is_no_knob(tmp_path, name, text):
    (top, cost), (slow, _) = read(tmp_path, text, name)
    assert (list(top.items()), cost) == ([("cpu_hz", 1479 * MHZ), ("gpu_hz", 921_600_000)], (0.25, 2.5))
    assert slow == {"cpu_hz": 1479 * MHZ, "gpu_hz": 460_800_000}


@pytest.mark.parametrize(
    "text",
    [
        "NPU_HZ,CPU_BIG_HZ,FAN_RPM (KNOB),SECONDS,JOULES\n800000000,2400000000,3000,0.25,2.5",
        "Board 3\n\nNPU clock (MHz);CPU big [GHz];Fan (rpm) (knob);Time (ms);Power (W)\n;;;;\n800;2,4;3000;250;10\n",
        'npu_mhz,cpu_big_mhz,fan_rpm (knob),seconds,joules\n800,"2,400","3,000",0.25,2.5',
        "npuFreqMHz\tcpu_big_khz\tfan rpm (knob)\ts\tJ\n800\t2400000\t3000\t0.25\t2.5",
    ],
)
def test_other_knobs_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == [({"npu_hz": 800 * MHZ, "cpu_big_hz": 2400 * MHZ, "fan_rpm": 3000}, (0.25, 2.5))]


@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("run_id", 7),
        ("batch_size", 32),
        ("sample_count", 50),
        ("temperature_c", 61),
        ("gpu_load_percent", 99),
        ("cpu_percent", 40),
        ("gpu_power_watts", 9),
        ("soc_watts", 2.5),
        ("GPU actual (MHz)", 897),
        ("gpu_cur_hz", 897_000_000),
        ("polling (Hz)", 10),
        ("wall clock", 12.5),
        ("fan_rpm", 3000),
    ],
)
def test_a_further_column_is_no_knob(tmp_path, heading, cell, place):
    rows = (["cpu", "gpu", "seconds", "joules"], heading), ([900, 900, 1, 2], cell)
    text = "\n".join(",".join(map(str, [*row[:place], extra, *row[place:]])) for row, extra in rows)
    assert read(tmp_path, text) == [({"cpu_hz": 900 * MHZ, "gpu_hz": 900 * MHZ}, (1, 2))]


def test_a_clock_that_is_0_in_only_some_rows_stays_a_knob(tmp_path):
    rows = read(tmp_path, "gpu,emc,seconds,joules\n900,800,1,2\n900,0,2,3")
    assert [levels["emc_hz"] for levels, _ in rows] == [800 * MHZ, 0]


def test_a_jetsons_memory_clock_is_emc_under_any_of_its_names(tmp_path):
    ((levels, _),) = read(tmp_path, "mem_hz,gpu_hz,cpu_hz,seconds,joules\n8e8,9e8,1e9,1,2")
    assert list(levels.items()) == [("cpu_hz", 1000 * MHZ), ("gpu_hz", 900 * MHZ), ("emc_hz", 800 * MHZ)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("setting,seconds,joules\n1,1,1", "no header names the knobs"),
        ("cpu,gpu,seconds,joules\n0,,1,1", "it has no knob"),
        ("npu_hz,seconds,joules\n900,1,1", "check the units"),
        ("gpu,npu MHz,seconds,joules\n900,900,1,1\n800,,2,1", "line 3: '' under 'npu MHz'"),
        ("gpu,npu,seconds,joules\n900,900,1,1\n900,800,2,1", "line 3 .* one setting of gpu_hz:"),
        ("gpu,seconds,joules,fan_rpm\n900,1,1,3000\n900,2,1,1000", r"line 3 .* of gpu_hz: .* add ..knob"),
        ("gpu,core volts (knob),seconds,joules\n900,0.85,1,1", "line 2 has a level that is not a whole number"),
        ("gpu,tiles (knob),seconds,joules\n900,,1,1", "line 2: '' under 'tiles"),
        ("gpu,gpu_watts (knob),seconds,joules\n900,9,1,1", "two knobs have one name"),
        ("gpu,2nd_fan (knob),seconds,joules\n900,9,1,1", "'2nd' cannot name a knob"),
    ],
)
def test_knobs_that_cannot_be_read_for_sure_are_refused(tmp_path, text, message):
    with pytest.raises(TableError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("cpu,gpu,mem", ["cpu_hz", "gpu_hz", "emc_hz"]),
        ("cpu MHz,gpu MHz,mem MHz", ["cpu_hz", "gpu_hz", "emc_hz"]),
        ("cpu MHz,gpu MHz,mem hz (knob)", ["cpu_hz", "gpu_hz", "mem_hz"]),
        ("cpu MHz,sm MHz,memory MHz", ["cpu_hz", "sm_hz", "memory_hz"]),
    ],
)
def test_a_cards_memory_clock_may_be_over_10_ghz_and_is_a_memory_knob_under_any_name(tmp_path, header, columns):
    unit = " MHz" * ("knob" in header)
    rows = read(tmp_path, f"{header},seconds,joules\n3600,1800,10501{unit},1,300\n3600,1800,5001{unit},2,400")
    assert [levels for levels, _ in rows] == [
        dict(zip(columns, (3600 * MHZ, 1800 * MHZ, mhz * MHZ), strict=True)) for mhz in (10501, 5001)
    ]
    assert Space.spanning(read_table(tmp_path / "table.csv")).knobs[-1].role == "memory"


@needs_measurements
def test_the_measured_tables_of_other_devices_are_whole_and_have_only_the_clocks_that_they_give():
    tables = {path: read_full_table(path) for path in (MEASUREMENTS.parent / "devices").glob("*.csv")}
    assert tables
    for path, table in tables.items():
        header, *rows = (line.split(",") for line in path.read_text().split())
        given = [column for column, cell in zip(header[:-2], rows[0], strict=False) if cell]
        assert (list(max(table).columns()), len(table)) == (given, len(rows))
