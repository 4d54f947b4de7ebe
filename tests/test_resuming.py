"""Nothing is lost: kept runs, checkpoints, failures, a full disk and killed commands."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import emu
from emu.learning.executor import WaveExecutor
from emu.results.folder import Folder
from emu.runner.run import Run
from tests.helpers import assert_same, command, count_runs, factory, finished_runs, wait_until, write

FLAT = {"kind": "vanilla-fl", "local_epochs": 1}


@pytest.fixture
def study(scenario):
    return scenario(schedulers={"a": FLAT, "b": "dsgd"}, seeds=2, budget={"rounds": 3})


def test_only_what_is_new_runs(study, monkeypatch):
    emu.run(study, out="out")
    started = count_runs(monkeypatch)
    more = study | {"seeds": 3, "schedulers": {"new": "fedavgm", "renamed": FLAT, "b": "dsgd"}}
    results = emu.run(more, out="out")
    assert sorted(started) == ["dsgd", *["fedavgm"] * 3, "vanilla-fl"]
    assert_same(results, emu.run(more))
    assert emu.run(more, out="out", only="b").summary.scheduler.tolist() == ["b"] * 3
    assert_same(emu.load("out"), results)


def test_another_study_in_the_same_folder_loses_nothing(study):
    first = emu.run(study, out="out")
    runs = {path: path.read_bytes() for path in Path("out/runs").glob("*/*")}
    second = emu.run(study, out="out", overrides={"training.lr": 0.2})
    assert not set(first.summary.loss) & set(second.summary.loss)
    assert all(path.read_bytes() == content for path, content in runs.items())
    (earlier,) = Path("out/earlier").glob("*.json")
    assert_same(emu.load(earlier), first)
    write("scenario.yaml", "mine")
    with pytest.raises(emu.EmuError, match="holds other results"):
        emu.run(study, out=".")


def test_an_edited_input_never_returns_a_stale_result(scenario):
    typed = scenario(devices=[{"compute": {"epoch": {"trace": "epochs.csv"}}}], payload=None, model={})
    typed["model"] = factory("from width import WIDTH\ndef make(): return nn.Linear(4, WIDTH, bias=False)")
    for epoch_s, width in ((2, 3), (3, 3), (3, 40)):
        write("epochs.csv", f"epoch (s)\n{epoch_s}\n")
        write("width.py", f"WIDTH = {width}")
        run = emu.run(typed, out="out", timing_only=True).summary.iloc[0]
        assert (run.time_s, run.bytes_sent) == (epoch_s, 2 * 4 * 4 * width)


def test_an_input_edited_during_a_study_fails_its_runs(scenario):
    typed = scenario(devices=[{"compute": {"epoch": {"trace": write("epochs.csv", "epoch (s)\n2\n")}}}])
    with pytest.raises(emu.EmuError, match="changed while the study ran"):
        emu.run(typed, out="out", timing_only=True, progress=lambda *_: write("epochs.csv", "epoch (s)\n30\n"))
    assert not finished_runs("out")


BATCH_NORM = "def make(): return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(0.2), nn.Linear(5, 3))"


@pytest.mark.parametrize(
    ("scheduler", "has_buffers"),
    [
        (FLAT, True),
        ({"kind": "oort", "local_epochs": 1, "devices_per_round": 2}, False),
        ({"kind": "fedadam", "local_epochs": 1}, False),
        ({"kind": "dsgd", "training": {"momentum": 0.9}}, False),
        ({"kind": "async-dsgd", "local_epochs": 1}, False),
        ({"kind": "choco-sgd"}, False),
    ],
)
def test_a_run_resumes_from_its_checkpoint_and_equals_an_unbroken_one(scenario, monkeypatch, scheduler, has_buffers):
    devices = [{"count": 2, "compute": {"epoch": f"{epoch_s} s"}, "link": "9 MB/s"} for epoch_s in (1, 1.7)]
    typed = scenario(scheduler, devices=devices, budget={"time": ["6 s", "20 s"]})
    typed |= {"model": factory(BATCH_NORM)} if has_buffers else {}
    waves, start, keep, stop_at = [], WaveExecutor._start, Folder.keep_checkpoint, None
    monkeypatch.setattr(WaveExecutor, "_start", lambda *arguments: waves.append(1) or start(*arguments))
    monkeypatch.setattr("emu.runner.checkpoints._MOST_SHARE_SAVING", float("inf"))
    unbroken, total = emu.run(typed), len(waves)

    def keep_then_stop(*arguments):
        if len(waves) == stop_at:
            keep(*arguments)
            raise KeyboardInterrupt

    monkeypatch.setattr(Folder, "keep_checkpoint", keep_then_stop)
    waves.clear()
    for stop_at in sorted(random.Random(0).sample(range(1, total), 3)):  # noqa: B007
        with pytest.raises(KeyboardInterrupt):
            emu.run(typed, out="out", checkpoint_every_s=0)
    resumed = emu.run(typed, out="out")
    assert len(waves) == total  # none was computed twice
    assert_same(resumed, unbroken)
    for where in ({"budget_s": 6}, {"budget_s": 20}):
        torch.testing.assert_close(resumed.state("it", 0, where), unbroken.state("it", 0, where), rtol=0, atol=0)
    assert not list(Path("out/runs").glob("*.checkpoint"))


def test_a_damaged_checkpoint_only_costs_time(study, monkeypatch):
    monkeypatch.setattr(Folder, "checkpoint", lambda folder, key: b"half a file")
    assert_same(emu.run(study, out="out"), emu.run(study))


def test_failed_and_diverged_runs_are_recorded_while_the_others_go_on(capsys, study, monkeypatch):
    study["schedulers"]["wild"] = FLAT | {"training": {"lr": 1e30}}
    write("s.yaml", json.dumps(study))
    complete = Run.complete
    with monkeypatch.context() as patch:
        patch.setattr(Run, "complete", lambda run: 1 / 0 if run._scheduler.kind == "dsgd" else complete(run))
        status, output, errors = command(capsys, "run", "s.yaml")
        with pytest.warns(RuntimeWarning, match="2 runs failed"):
            emu.run(study)
    assert (status, "b, seed 1: ZeroDivisionError" in errors, "2 diverged" in output) == (1, True, True)
    results = emu.load("results/s")
    assert results.summary.status.tolist() == ["ok"] * 2 + ["failed"] * 2 + ["diverged"] * 2
    assert set(results.metrics.scheduler) == set(results.events.scheduler) == {"a", "wild"}
    assert command(capsys, "report", "results/s")[0] == 0
    started = count_runs(monkeypatch)
    assert (command(capsys, "run", "s.yaml")[0], started) == (0, ["dsgd"] * 2)


def test_a_failure_in_tuning_or_of_every_run_sets_the_exit_status(capsys, scenario, monkeypatch):
    write("s.yaml", json.dumps(scenario(FLAT | {"tune": {"local_epochs": [2, 1]}})))
    complete = Run.complete
    monkeypatch.setattr(Run, "complete", lambda run: 1 / 0 if run._scheduler.local_epochs == 2 else complete(run))
    status, _, errors = command(capsys, "run", "s.yaml")
    assert (status, "it, tuning local_epochs = 2: ZeroDivisionError" in errors) == (1, True)
    assert emu.load("results/s").summary.time_s.tolist() == [1]
    status, _, errors = command(capsys, "run", "s.yaml", "--set", "schedulers.it.local_epochs=2", "--out", "none")
    assert (status, "ZeroDivisionError" in errors, command(capsys, "report", "none")[0]) == (1, True, 0)
    assert emu.load("none").summary.status.tolist() == ["failed"]


@pytest.mark.parametrize("writes", [0, 2, 5, 9, 14])
def test_a_full_disk_loses_no_finished_run(study, monkeypatch, writes):
    left = iter(range(writes))

    def sync(file):
        if next(left, None) is None:
            file.truncate(7)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        with pytest.raises(OSError, match="No space"):
            emu.run(study, out="out", timing_only=True)
    kept, started = len(finished_runs("out")), count_runs(monkeypatch)
    resumed = emu.run(study, out="out", timing_only=True)
    assert (kept, len(started)) == (max(writes - 3, 0) // 3, 4 - kept)
    assert_same(resumed, emu.run(study, timing_only=True))


def test_killed_and_interrupted_commands_lose_nothing_and_a_second_is_refused(capsys, study):
    study |= {"seeds": 12, "budget": {"rounds": 300}}
    arguments = ["run", write("s.yaml", json.dumps(study)), "--timing-only", "--out", "out", "--workers", "1"]
    draw, kept = random.Random(0), set()
    for stop in (signal.SIGKILL, signal.SIGKILL, signal.SIGINT):
        with subprocess.Popen([sys.executable, "-m", "emu", *arguments]) as process:
            wait_until(lambda kept=kept: finished_runs("out") > kept)
            process.send_signal(signal.SIGSTOP)
            assert "another command is running" in command(capsys, *arguments)[2]
            process.send_signal(signal.SIGCONT)
            time.sleep(draw.uniform(0, 0.03))
            kept = finished_runs("out")
            process.send_signal(stop)
        assert process.returncode in (-signal.SIGKILL, 130)
        assert kept <= finished_runs("out")
        assert "Unfinished" in emu.load("out").notes[-1]
    assert_same(emu.run(study, out="out", timing_only=True), emu.run(study, timing_only=True))
    assert not list(Path("out").rglob(".unfinished*"))


def test_a_folder_of_traces_is_keyed_by_its_files(scenario):
    Path("epochs").mkdir()
    typed = scenario(devices=[{"count": 2, "compute": {"epoch": {"trace": "epochs"}}}])
    for name, epoch_s, round_s in (("a", 2, 2), ("b", 3, 3), ("a", 5, 5)):
        Path("epochs", f"{name}.csv").write_text(f"epoch (s)\n{epoch_s}\n")
        assert emu.run(typed, out="out", timing_only=True).summary.time_s[0] == round_s
