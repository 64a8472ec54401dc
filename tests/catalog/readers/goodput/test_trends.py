"""Runs that diverge or slow down, and the trainers whose logs need more than a step's line."""

import json
import random
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.analysis.report import analyze
from seatrial_catalog.readers.goodput.profiles import load_log_profiles
from seatrial_catalog.readers.goodput.reader import TrainingLog
from tests.support.logs import text
from tests.support.needs import samples

PROFILES = load_log_profiles()
HF_DONE = "{'train_runtime': 90.5, 'train_loss': 2.2, 'epoch': 1.0}"


def summary(lines, profile="megatron-lm", **how):
    log = TrainingLog(PROFILES.get(profile), **how)
    for line in lines:
        log.feed(line)
    return log.summary()


def megatron(step, seconds=2.0, *, loss="2.5", norm="0.8", scale=1.0, skipped=0, batch=64):
    return (
        f" iteration {step}/ 900 | consumed samples: 8 | elapsed time per iteration (ms): "
        f"{seconds * 1000:.1f} | global batch size: {batch} |{f' lm loss: {loss} |' * bool(loss)}"
        f" loss scale: {scale} |{f' grad norm: {norm} |' * bool(norm)}"
        f" number of skipped iterations: {skipped} | number of nan iterations: 0 |"
    )


def timed(times):
    return [megatron(step, seconds) for step, seconds in enumerate(times, 1)]


def bar(step, elapsed, rate=3.0, total=400):
    minutes, seconds = divmod(int(elapsed), 60)
    return f" 5%|#   | {step}/{total} [{minutes:02}:{seconds:02}<09:00, {rate:.2f}s/it]"


def report(step, loss="2.5", norm="0.8"):
    return f"{{'loss': {loss}, 'grad_norm': {norm}, 'learning_rate': 1e-05, 'epoch': {step / 400}}}"


def nanotron(step, total=50):
    at = datetime(2030, 3, 4) + timedelta(seconds=9 * step)
    return (
        f"{at:%m/%d/%Y %H:%M:%S} [INFO|DP=0|TP=0|n3]: iteration: {step} / {total} | "
        "consumed_tokens: 4B | time_per_iteration_ms: 8.95K | tokens_per_sec_per_gpu: 1.2K | "
        "grad_norm: 1 | lm_loss: 2"
    )


SKIPPED = {"loss": "", "norm": "", "skipped": 1}


@pytest.mark.parametrize(
    ("bad", "until", "diverged"),
    [
        ({"loss": "nan"}, 6, 5),
        ({"loss": "", "norm": "nan"}, 9, 5),
        ({"norm": "inf"}, 6, 5),
        (SKIPPED, 9, 5),
        (SKIPPED | {"scale": 4096.0}, 7, None),
        (SKIPPED | {"scale": 4096.0}, 9, None),
        ({"norm": "inf", "scale": 4096.0}, 6, None),
        ({"loss": "nan", "norm": "nan", "skipped": 1, "scale": 512.0}, 6, None),
    ],
)
def test_a_skipped_step_is_no_divergence(bad, until, diverged):
    lines = [megatron(n, **(bad if 5 <= n < until else {})) for n in range(1, 9)]
    assert summary(lines).diverged_at == diverged


def test_skipping_for_ever_is_divergence_and_a_restart_does_not_hide_it():
    lines = [megatron(n, **(SKIPPED | {"scale": 8.0} if n > 9 else {})) for n in range(1, 99)]
    assert summary(lines).diverged_at == 10
    assert summary([*lines, "using world size: 8", *timed([2] * 20)]).diverged_at == 10


def test_a_trainer_that_stops_on_a_nan_diverged_at_the_step_that_it_names():
    error = "RuntimeError: Rank 1, node n0, device 1, iteration 8: Unexpected result nan (message"
    found = summary([*timed([2] * 5), error])
    assert (found.diverged_at, found.ending) == (8, "killed")


@given(st.integers(10, 300), st.floats(1.3, 9), st.integers(0, 99))
def test_a_slowdown_is_found_at_its_step(step, factor, seed):
    rng = random.Random(seed)
    times = [(2 if n < step else 2 * factor) * rng.uniform(0.99, 1.01) for n in range(1, step + 9)]
    times[0] = 40
    found = summary(timed(times)).slowdown
    assert (found.step, found.before_seconds) == (step, pytest.approx(2, rel=0.02))
    assert found.after_seconds == pytest.approx(2 * factor, rel=0.02)


@given(st.floats(0, 0.2), st.integers(3, 50), st.integers(0, 99))
def test_noise_and_regular_pauses_are_no_slowdown(noise, every, seed):
    rng = random.Random(seed)
    times = [rng.uniform(1 - noise, 1 + noise) + 30 * (n % every == 0) for n in range(1, 200)]
    assert summary(timed(times)).slowdown is None


def test_a_slow_spell_counts_only_if_it_is_long():
    assert summary(timed([2] * 20 + [4] * 8 + [2] * 20)).slowdown is None
    assert summary(timed([2] * 20 + [4] * 40 + [2] * 20)).slowdown.step == 21


def test_more_work_in_a_step_is_no_slowdown():
    ramp = [megatron(n, 1 + n // 20, batch=64 * (1 + n // 20)) for n in range(1, 79)]
    assert summary(ramp).slowdown is None
    for between in ("validation loss at iteration {}", "saving checkpoint at iteration {}"):
        late = [line for n in range(21, 40) for line in (between.format(n - 1), megatron(n, 9))]
        assert summary([*timed([2] * 20), *late]).slowdown is None


@pytest.mark.parametrize(("later_rate", "slowed_at"), [(3000, 210), (6000, None)])
def test_steps_that_are_timed_by_their_stamps_must_also_lose_throughput(later_rate, slowed_at):
    lines = [
        f"{datetime(2030, 1, 1) + timedelta(seconds=n + max(n - 200, 0))},250 - INFO - step: {n}  "
        f"loss: 3.1  grad_norm: 0.5  memory: 9GiB  tps: {6000 if n <= 200 else later_rate}"
        for n in range(10, 400, 10)
    ]
    found = summary(lines, "torchtitan").slowdown
    assert (found and found.step) == slowed_at


def hf_run(seconds_of=lambda step: 3.0, report_of=report):
    elapsed = rate = 0
    yield from (bar(9, 1, total=9), "***** Running training *****")
    for step in range(1, 101):
        seconds = seconds_of(step) + 200 * (step == 41)
        elapsed, rate = elapsed + seconds, 0.3 * seconds + 0.7 * (rate or seconds)
        yield bar(step, elapsed, rate)
        if step % 10 == 0:
            yield from (report_of(step), bar(step, elapsed, rate))
        if step == 40:
            yield from (bar(n, n, total=200) for n in range(1, 200))


def test_the_trainers_reports_are_numbered_by_its_own_bar():
    found = summary([*hf_run(), HF_DONE], "hf-trainer")
    assert [step.step for step in found.steps] == list(range(10, 101, 10))
    assert (found.ending, found.slowdown, found.steps_are_counted) == ("exited", None, False)
    assert found.steps[1].step_time_seconds == 3
    live = summary(hf_run(), "hf-trainer", is_live=True)
    assert (live.last_step, live.steps_are_counted) == (10, True)


def test_the_trainers_bar_shows_a_slowdown():
    found = summary(hf_run(lambda step: 3.0 if step < 73 else 6.0), "hf-trainer").slowdown
    assert (found.step, found.before_seconds) == (73, 3)


@pytest.mark.parametrize(
    ("loss", "norm", "steps", "diverged"),
    [
        ("0.0", "nan", range(60, 101), 60),
        ("'0'", "'nan'", range(60, 101), 60),
        ("2.1", "nan", range(20, 101), 20),
        ("2.1", "inf", (60,), None),
        ("2.1", "nan", (100,), None),
    ],
)
def test_the_trainer_hides_both_skips_and_nan_losses(loss, norm, steps, diverged):
    lines = hf_run(report_of=lambda n: report(n, loss, norm) if n in steps else report(n))
    assert summary(lines, "hf-trainer").diverged_at == diverged


def test_a_progress_bar_alone_is_no_training_log_but_a_short_run_is(tmp_path):
    bars = [bar(n, 3 * n, total=20) for n in range(1, 21)]
    (tmp_path / "a").write_text(text(bars))
    (tmp_path / "b").write_text(text([*bars, HF_DONE]))
    alone, short = analyze([tmp_path / "a", tmp_path / "b"]).files
    assert (alone.kind, short.status, short.reading.training.last_step) == (None, "pass", 20)


def test_nanotron_ends_with_its_last_step_and_its_saves_with_the_next():
    save = "03/04/2030 00:03:00 [INFO|DP=0|TP=0|n3]: Saving checkpoint at ckpt/20"
    lines = [*map(nanotron, range(1, 21)), save, *map(nanotron, range(21, 51))]
    found = summary(lines, "nanotron")
    assert (found.ending, found.checkpoints_finished, found.timestamped) == ("exited", 1, True)
    assert found.steps[0].step_time_seconds == 8.95
    assert found.steps[0].tokens_per_second_per_gpu == 1200
    assert summary(lines[:-1], "nanotron").ending is None


_FIGURES = st.sampled_from(["0", "1", "7", "nan", "inf", "1e999", "9" * 30, "0.0", "1K", ".", ""])
_LINES = st.builds(
    str.format,
    st.sampled_from(
        [
            "1%|#| {0}/{1} [{2}:{0}<1, {1}it/s]",
            "1%|#| {0}/9 [{2}<1, {1}s/it]",
            "{{'loss': {0}, 'grad_norm': {1}, 'epoch': {2}}}",
            "Saving model checkpoint to checkpoint-{0}",
            "13/0{0}/2030 00:00:0{1} [I]: Saving checkpoint at c/{2}",
            "01/01/2030 00:00:0{1} [iteration: {0} / {1} | consumed_ time_per_iteration_ms: {2}",
            "iteration: {0} / 9 | consumed_tokens | lm_loss: {1} | grad_norm: {2}",
            "***** Running training ***** [Start training]",
            "{{'train_runtime': {0}}}",
        ]
    ),
    *[_FIGURES] * 3,
)


@given(st.lists(_LINES, max_size=30), st.sampled_from(["hf-trainer", "nanotron"]))
def test_any_lines_give_a_summary_that_is_plain_json(lines, profile):
    found = summary(lines, profile)
    assert json.loads(json.dumps(found.model_dump(), allow_nan=False))["framework"] == profile
    assert len(found.steps) <= found.step_lines


def test_the_field_samples():
    labels = json.loads((samples("field") / "expected.json").read_text())
    found = {}
    for name in (name for name in labels if name.startswith(("train-", "torch-"))):
        [file] = analyze([samples("field") / name]).files
        assert (file.kind, file.status) == (labels[name]["kind"], labels[name]["status"]), name
        found[name] = file.reading.training
    assert found["train-megatron-nan-grad-norm-loss-vanishes.log"].diverged_at == 25
    assert found["train-megatron-nan-assert-names-node.log"].diverged_at == 7
    assert found["train-nanotron.log"].last_step == 907
    assert found["torch-watchdog-timeout-hf-trainer.log"].last_step == 19
