import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import emu
from emu.cli.traces import app
from emu.errors import EmuError
from emu.scenario import units
from emu.scenario.fields import Traced
from emu.traces.importers import Request, import_file
from emu.traces.library import TraceLibrary
from tests.helpers import write

TIMED = ("--time", "time", "--value", "rate", "--unit", "Mbit/s")


def traces(*arguments):
    """What `emu traces` prints."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def imported(text, *options):
    Path("log.txt").write_bytes(text.encode())
    printed = traces("import", "log.txt", "--out", "out.csv", "--force", *options)
    return rows("out.csv") if Path("out.csv").exists() else None, printed


def rows(path):
    return pd.read_csv(path, comment="#").to_numpy().tolist()


def replayed(path, dimension=units.BANDWIDTH):
    return TraceLibrary().series(Traced(trace=str(path)), dimension)


@pytest.mark.parametrize(
    "text",
    [
        "time,rate\n0,1.5\n2,2.25\n4,3\n",
        "\ufeffTIME;Rate\r\n0;1,5\r\n2;2,25\r\n4;3\r\n",
        "time\trate\n0\t1,5\n2\t2,25\n4\t3\n",
        'time,rate\n0,"1,5"\n2,"2,25"\n4,3\n',
        "time   rate\n 0   1.5\n 2  2.25\n 4   3\n",
        "Lab 3, WiFi\nExported on,2025-03-28\n\ntime,rate\n,\n0,1.5\n\n2,2.25\n# a pause, or two, or three\n4,3\n\n",
        "WiFi;\n;\ntime;rate\n0;1.5\n2;2.25\n4;3\n",
        "# time\trate\n1700000000.25\t1.5\n1700000002.25\t2.25\n1700000004.25\t3\n",
        'time (ms),note,rate\n1000,pi #1,1.5\n3000,,2.25\n5000,"a, b",3\n',
        "time,rate\n2025-03-28 23:59:59,1.5\n2025-03-29 00:00:01,2.25\n2025-03-29T00:00:03,3\n",
        "time,rate\n2025-03-30T01:59:59+01:00,1.5\n2025-03-30T03:00:01+02:00,2.25\n2025-03-30T01:00:03Z,3\n",
        "time;rate\n31.03.2025 23:59:59,5;1,5\n01.04.2025 00:00:01,5;2,25\n01.04.2025 00:00:03,5;3\n",
        "time,rate\n3/31/25 11:59:59 PM,1.5\n4/1/25 12:00:01 AM,2.25\n4/1/25 12:00:03 AM,3\n",
        "time,rate\n01/02/2025 10:00:00,1.5\n01/02/2025 10:00:02,2.25\n01/02/2025 10:00:04,3\n",
        'time,rate\n"Mar 28, 2025 10:00:00",1.5\n28 March 2025 10:00:02,2.25\n28-Mar-2025 10:00:04,3\n',
        "time,rate\n10:59:59,1.5\n11:00:01,2.25\n11:00:03,3\n",
    ],
)
def test_a_log_as_people_save_it_imports_as_the_clean_one(text):
    assert imported(text, *TIMED)[0] == [[0, 1.5], [2, 2.25], [4, 3]]


@pytest.mark.parametrize(
    "text",
    [
        "Office WiFi\n\nTime (s);Bandwidth (MB/s)\n0;1,5\n5;3\n",
        "time (s),bandwidth (MB/s)\n28.03.2025 10:00:00,1.5\n28.03.2025 10:00:05,3\n",
        "TIME (S),BANDWIDTH (MBIT/S)\n0,12\n5,24\n",
        "time (s);bandwidth (kB/s)\n0;1.500,0\n5;3 000\n",
    ],
)
def test_a_scenario_reads_such_files_too(text):
    series = replayed(write("trace.csv", text))
    assert (series.times_s.tolist(), series.values.tolist()) == ([0, 5, 10], [1.5e6, 3e6])


@given(
    st.lists(st.integers(1, 10**7), min_size=2, max_size=8),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", "."), (" ", ".")]),
    st.sampled_from(["", "A title\n", "\ufeff", "\n\n"]),
    st.randoms(),
)
def test_neither_the_dialect_nor_the_order_of_rows_changes_a_trace(cents, dialect, top, draw):
    delimiter, mark = dialect
    lines = [f"{second}{delimiter}{cent // 100}{mark}{cent % 100:02}" for second, cent in enumerate(cents)]
    draw.shuffle(lines)
    Path("log.txt").write_text(top + "\n".join([f"time{delimiter}rate", *lines]), encoding="utf-8")
    columns = import_file(Path("log.txt"), "table", Request(time="time", unit="B/s"))[None].columns
    assert columns["time (s)"].tolist() == list(range(len(cents)))
    assert columns["bandwidth (B/s)"] == pytest.approx(np.array(cents) / 100)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("time,rate\n0,1\n", TIMED[:4], "rate has no unit; give --unit"),
        ("time,rate\n0,1\n", TIMED[2:], "give --time COLUMN, or --period"),
        ("time,speed\n0,1\n", TIMED, "no column rate; choose from time, speed"),
        ("time,rate,rate\n0,1,2\n", TIMED, "give a number, such as 2"),
        ("0,1\n1,2\n", TIMED, "no header, so give a number from 1 to 2"),
        ("time,rate\n0,1\n1,fast\n", TIMED, r"log.txt:3: rate must be a number.*'1,fast'"),
        ("time,rate\n0,1\n\n1,-1\n", TIMED, r"log.txt:4: .*not negative"),
        ("time,rate\n0,1,5\n1,2,5\n", TIMED, "log.txt:2: .*decimal mark"),
        ("time;rate\n0;1.234\n1;2.500\n", TIMED, "log.txt:2: 1.234 may hold thousands or decimals"),
        ('time,rate\n0,"1,234"\n1,987\n', TIMED, "log.txt:2: 1,234 may hold thousands or decimals"),
        ("time,rate\n1700000000000,1\n", TIMED, "--time-unit ms"),
        ("time_ms,rate\n0,1\n", ("--time", "time_ms", *TIMED[2:]), "--time-unit ms"),
        ("time,rate\n01/02/2025 10:00,1\n02/02/2025 10:00,2\n", TIMED, "log.txt:3: .*--dates dmy"),
        ("time,rate\n13/02/2025 10:00,1\n02/14/2025 10:00,2\n", TIMED, "log.txt:3: day and month must keep one order"),
        ("time,rate\n23:59:59,1\n00:00:01,2\n", TIMED, "log.txt:3: times that pass midnight"),
        ("time,rate\n2025-03-28 10:00Z,1\n2025-03-28 11:00,2\n", TIMED, "log.txt:3: all dates or none"),
        ("time,rate\n45744.5,1\n45744.75,2\n", TIMED, "a spreadsheet's days"),
        ("time,rate (mb/s)\n0,1\n", TIMED[:4], "mb/s may be MB/s or Mb/s"),
        ("time,rate\n0,NA\n", TIMED, "no value"),
        ("time,rate\n0,1\n", (*TIMED, "--period", "1s"), "either --time or --period"),
        ("5\n", ("--format", "mahimahi", "--unit", "W"), "has no use for --unit"),
        ("5\n3\n", ("--format", "mahimahi"), "log.txt:2: times must not fall"),
        ("5\n", ("--format", "mahi"), "did you mean mahimahi"),
        ('{"intervals": [], "error": "unable to connect"}', ("--format", "iperf3"), "unable to connect"),
        ('{"intervals": [', ("--format", "iperf3"), "log.txt:1: not valid JSON"),
        ("[1]", ("--format", "iperf3"), "no intervals"),
        ("a 1 0 5\nb 2 0 5\n", ("--format", "intervals"), "log.txt:2: expected a new name, a count"),
        ("start,end\n5,3\n", ("--format", "intervals"), "log.txt:2: .*not before it"),
        ("who,start,end\na,0,3\nb,1,5\n", ("--format", "intervals"), "add --by who"),
        ("time,pi,rate\n0,a,1\n0,b,5\n1,a,1\n1,b,5\n", TIMED, "add --by pi"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named_and_nothing_is_written(text, options, message):
    with pytest.raises(EmuError, match=message):
        imported(text, *options)
    assert not Path("out.csv").exists()


def test_options_settle_what_was_ambiguous():
    assert imported("time;rate\n0;1.234\n1;2.500\n", *TIMED, "--decimal", ",")[0] == [[0, 1234], [1, 2500]]
    days = "time,rate\n01/02/2025 10:00,1\n02/02/2025 10:00,2\n"
    assert [imported(days, *TIMED, "--dates", order)[0][1][0] / 86400 for order in ("dmy", "mdy")] == [1, 31]
    assert imported("time,rate\n1700000000000,1\n1700000000250,2\n", *TIMED, "--time-unit", "ms")[0][1] == [0.25, 2]


def test_each_flaw_follows_its_rule_and_is_counted():
    found, printed = imported("time,rate\n0,2\n2,4\n1,3\n2,6\n3,N/A\n4,-1\n4,1\n5,1\n65,2\n", *TIMED, "--missing", "-1")
    assert found == [[0, 2], [1, 3], [2, 5], [4, 1], [5, 1], [65, 2]]
    for line in (
        "6 rows, spanning 66 s",
        f"mean {(2 + 3 + 10 + 1 + 60 + 2) / 66:.4g} Mbit/s, from 1 to 5",
        "median step 1 s, 2 uneven, 1 gap (the longest 60 s, from 5 s)",
        "2 rows with a missing value, left out (first on line 6)",
        "1 row out of order, sorted by time (first on line 4)",
        "1 row with a repeated time, averaged with the first (first on line 5)",
    ):
        assert line in printed


def test_a_missing_sample_keeps_its_place_in_time():
    assert imported("10\n20\n#DIV/0!\n40\n", "--period", "5s", "--unit", "%")[0] == [[0, 10], [5, 20], [15, 40]]
    assert replayed("out.csv", units.LOAD).period_s == 20


def test_a_lone_column_may_have_decimal_commas_and_blank_lines():
    found, printed = imported("Load (%)\n1,5\n\n20\n3,25\n", "--period", "5s")
    assert found == [[0, 1.5], [5, 20], [10, 3.25]]
    assert "log.txt:3: a blank line takes no time" in printed


def test_a_first_sample_ten_times_the_rest_is_pointed_out():
    text = "time,rate\n0,80\n" + "".join(f"{second},{7 + second % 2}\n" for second in range(1, 9))
    found, printed = imported(text, *TIMED)
    assert "warning: log.txt:2: 80 Mbit/s is 10.0 times the rest" in printed
    assert (len(found), len(imported(text, *TIMED, "--drop-spikes")[0])) == (9, 8)
    assert "warning" not in imported(text.replace("80", "9"), *TIMED)[1]


def test_a_labs_log_splits_into_a_trace_for_each_device_whatever_its_name():
    names = ["007", "7", "../up", "pi #1", "NA"]
    lines = [f"{second},{name},{10 * index + second + 1}" for second in (0, 1) for index, name in enumerate(names)]
    traces("import", write("lab.csv", "\n".join(["time,host,rate", *lines])), *TIMED, "--by", "host", "--out", "links")
    expected = {"007": 1, "7": 11, "%2E.%2Fup": 21, "pi #1": 31, "NA": 41}
    assert {path.stem: rows(path) for path in Path("links").iterdir()} == {
        name: [[0, first], [1, first + 1]] for name, first in expected.items()
    }


def test_parquet_imports_with_its_own_dates():
    times = pd.date_range("2025-03-28", periods=3, freq="2s", tz="Europe/Paris", name="time")
    pd.DataFrame({"rate": [1.5, None, 3]}, times).to_parquet("log.parquet")
    traces("import", "log.parquet", *TIMED, "--out", "out.csv")
    assert rows("out.csv") == [[0, 1.5], [4, 3]]


def test_no_file_is_replaced_unasked():
    log, mine = write("log.csv", "time,rate\n0,1\n"), write("mine.csv", "precious")
    with pytest.raises(EmuError, match="--force"):
        traces("import", log, *TIMED, "--out", mine)
    with pytest.raises(EmuError, match="the file being imported"):
        traces("import", log, *TIMED, "--out", log, "--force")
    assert (Path(mine).read_text(), Path(log).read_text()) == ("precious", "time,rate\n0,1\n")


@pytest.mark.parametrize("period", ["1 ms", "7 ms", "100 ms"])
def test_mahimahi_delivers_each_packet_by_its_millisecond(period):
    times_ms = sorted(random.Random(0).choices(range(1, 1234), k=500))
    imported("\n".join(map(str, times_ms)), "--format", "mahimahi", "--period", period)
    series = replayed("out.csv")
    assert series.period_s == pytest.approx(times_ms[-1] / 1e3)
    for end_ms in (700, times_ms[-1]):
        assert series.integral_to(end_ms / 1e3) == pytest.approx(1500 * sum(time <= end_ms for time in times_ms))


def iperf3(*rates_bps, omitted=0):
    sums = [{"seconds": 1.0, "bits_per_second": rate, "omitted": i < omitted} for i, rate in enumerate(rates_bps)]
    return json.dumps({"start": {}, "intervals": [{"streams": [], "sum": own} for own in sums], "end": {}}, indent=1)


def test_iperf3_leaves_out_its_omitted_intervals():
    assert imported(iperf3(1e6, 8e6, 0, 4e6, omitted=1), "--format", "iperf3")[0] == [[0, 8], [1, 0], [2, 4]]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("round,pi-a,pi-b\n1,3.5,4\n2,5,6.5\n", ()),
        (",pi-a,pi-b\n0,3.5,4\n1,5,6.5\n", ()),
        ("round,who,took\n2,pi-a,5\n1,pi-a,3.5\n1,pi-b,4\n2,pi-b,6.5\n", ("--by", "who", "--time", "round")),
    ],
)
def test_round_tables_give_each_device_its_durations(text, options):
    imported(text, "--format", "rounds", "--unit", "s", *options)
    assert (rows("out/pi-a.csv"), rows("out/pi-b.csv")) == ([[3.5], [5]], [[4], [6.5]])


@pytest.mark.parametrize(
    ("text", "options"),
    [("a\t3\t 2 4 3 5 7 8\nb 1 0 10\n", ()), ("node,start,end\na,7,8\nb,0,10\na,2,4\na,3,5\n", ("--by", "node"))],
)
def test_intervals_of_all_devices_share_one_clock(text, options):
    imported(text, "--format", "intervals", *options)
    a, b = (replayed(f"out/{name}.csv", units.AVAILABILITY) for name in "ab")
    assert [a.at(second + 0.5) for second in range(10)] == [0, 0, 1, 1, 1, 0, 0, 1, 0, 0]
    assert (a.period_s, b.period_s, b.integral_to(10)) == (10, 10, 10)


def test_regions_import_from_rows_or_a_matrix():
    options = "--format", "regions", "--unit", "ms", "--round-trip"
    ends = "--origin", "src", "--destination", "dst", "--value", "rtt"
    long, printed = imported("src,dst,rtt\nEU,NA,80\nEU,NA,200\nEU,NA,90\nNA,EU,100\n", *options, *ends)
    assert "2 rows repeat a pair" in printed
    assert imported(",EU,NA\nEU,,90\nNA,100,\n", *options)[0][0][2] == long[0][2] == 45
    assert Path("out.csv").read_text().endswith("from,to,latency (ms)\nEU,NA,45.0\nNA,EU,50.0\n")


@pytest.mark.parametrize("busy", [(), ("--busy", "1700000020..1700000050", "--busy", "1700000070..1700000090")])
def test_a_power_log_becomes_two_levels_and_its_pauses_are_not_replayed(scenario, busy):
    noise = random.Random(0)
    watts = [(5 if 200 <= tick < 500 or 700 <= tick < 900 else 2) + noise.uniform(-0.3, 0.3) for tick in range(1000)]
    text = "".join(f"{1_700_000_000 + tick / 10},{power}\n" for tick, power in enumerate(watts))
    imported(text, "--time", "1", "--unit", "W", *busy)
    compute = {"epoch": "10 s", "power": {"trace": "out.csv"}, "idle_power": {"trace": "out.csv"}}
    summary = emu.run(scenario(devices=[{"compute": compute, "link": "1 MB/s"}]), timing_only=True).summary
    assert (summary.compute_energy_j[0], summary.idle_energy_j[0]) == pytest.approx((50, 4), rel=0.01)


def test_a_log_with_one_level_gives_no_idle_power(scenario):
    assert "no idle level" in imported("5.0\n5.1\n4.9\n5.0\n", "--period", "1s", "--unit", "W")[1]
    compute = {"epoch": "1 s", "power": {"trace": "out.csv"}, "idle_power": {"trace": "out.csv"}}
    with pytest.raises(emu.ScenarioError, match="has no idle level"):
        emu.run(scenario(devices=[{"compute": compute}]), timing_only=True)


def test_the_traps_of_real_power_logs_are_pointed_out(shared):
    pi5 = shared / "traces/pi5-flower-power/power_RPi5_2025-03-28_015640.230948.csv"
    assert "mW is unlikely" in traces("import", pi5, "--time", "timestamp", "--out", "pi5.csv")
    meter = shared / "traces/pi-power/4B_f1500/powerspy_1.log"
    printed = traces("import", meter, "--time", "timestamp", "--value", "W", "--unit", "W", "--out", "pi4.csv")
    assert "powerspy_1.log:2: 44.843 W" in printed
    watts = np.loadtxt(meter)[:, 3]
    assert rows("pi4.csv") == [pytest.approx([5.39, np.median(watts[watts < 4])], rel=0.02)]


def test_show_summarises_credits_and_plots():
    printed = traces("show", "hwamei/pi-mnist")
    assert all(words in printed for words in ("load curve, sampled", "source: T. Qi", "licence: none stated"))
    trace = write("$a_b$ [1].csv", "# licence: MIT\ntime (s),bandwidth (Mbit/s)\n0,8\n1,2\n4,2\n")
    printed = traces("show", trace, "--plot", "mine.svg")
    assert all(words in printed for words in ("series, replayed", "licence: MIT", "mean 3 Mbit/s, from 2 to 8"))
    assert Path("pi-mnist.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(EmuError, match="is here already"):
        traces("show", trace, "--plot", "mine.svg")
    with pytest.raises(EmuError, match="did you mean solis-wifi"):
        traces("show", "solis-wify")
