"""The chart "Batch Size by Batch ID" orders steps by index, survives restarts, and thins without losing peaks."""

from saved_queries import Viewer
from scripted_serves import START_MS, Engine, Step, write_store

AWKWARD = '/team/o\'brien "naïve" 模型; --%_'


def chart(cli, root, *engines, **chosen):
    """Each line's points, and the notices. An engine without a model has a log but no metrics."""
    for engine in engines:
        if engine.model:
            engine.gauge("num_requests_running", [1, 1])
    viewer = Viewer(cli, write_store(root, *engines), START_MS, START_MS + 86_400_000)
    reply = viewer.look("serve", "Batch Size by Batch ID", **chosen)
    batch_ids = [row["Batch ID"] for row in reply.rows]
    assert batch_ids == sorted(set(batch_ids)), "the trend panel refuses an x axis that doesn't ascend"
    lines = {}
    for row in reply.rows:
        for name in row.keys() - {"Batch ID"}:
            if row[name] is not None:
                lines.setdefault(name, {})[row["Batch ID"]] = row[name]
    return lines, reply.notices


def test_every_step_of_each_engine_is_drawn_from_zero(cli, tmp_path):
    first = Engine(AWKWARD).steps([Step(0, 0, 3, 0), Step(10, 1, 1, 3), Step(20, 2, 0, 4)])
    # This one was running before the range, and a line of its log is lost.
    second = Engine(AWKWARD, task=1).steps([Step(0, 500, 0, 9), Step(10, 502, 2, 8)])
    assert chart(cli, tmp_path, first, second) == (
        {
            "0/e0 prefill": {0: 3, 1: 1, 2: 0},
            "0/e0 decode": {0: 0, 1: 3, 2: 4},
            "1/e0 prefill": {0: 0, 2: 2},
            "1/e0 decode": {0: 9, 2: 8},
        },
        "",
    )


def test_engines_of_different_serves_stay_apart(cli, tmp_path):
    engines = [Engine(job).steps([Step(0, 0, 0, size)]) for job, size in [(AWKWARD, 5), ("/b", 6)]]
    lines, _ = chart(cli, tmp_path, *engines, job=[AWKWARD, "/b"])
    assert (lines[f"{AWKWARD} 0/e0 decode"], lines["/b 0/e0 decode"]) == ({0: 5}, {0: 6})


def test_a_model_selects_the_steps_of_its_engines(cli, tmp_path):
    engines = [Engine(AWKWARD, task, model).steps([Step(0, 0, 1, 2)]) for task, model in enumerate(["llama", "qwen"])]
    lines, _ = chart(cli, tmp_path, *engines, model="qwen")
    assert lines == {"1/e0 prefill": {0: 1}, "1/e0 decode": {0: 2}}


def test_a_log_that_matches_no_engine_belongs_to_the_only_model_of_its_job(cli, tmp_path):
    jobs = {"/qwen": ["qwen"], "/llama": ["llama"], "/both": ["qwen", "llama"]}
    engines = [Engine(job, task, model) for job, models in jobs.items() for task, model in enumerate(models)]
    logs = [Engine(job, task=9, model="").steps([Step(0, 0, 1, len(job))]) for job in jobs]
    lines, _ = chart(cli, tmp_path, *engines, *logs, job=list(jobs), model="qwen")
    assert lines == {"9/e0 prefill": {0: 1}, "9/e0 decode": {0: len("/qwen")}}


def test_batch_ids_go_on_across_restarts(cli, tmp_path):
    times_and_indexes = [(0, 0), (0, 1), (1_000, 2), (60_000, 0), (60_000, 1), (60_000, 2), (60_000, 3)]
    # The second restart shares its second with the step before it.
    times_and_indexes += [(61_000, 4), (61_500, 0), (61_600, 1), (62_000, 2)]
    steps = [Step(ms, index, 0, 10 + nth) for nth, (ms, index) in enumerate(times_and_indexes)]
    lines, _ = chart(cli, tmp_path, Engine(AWKWARD).steps(steps))
    assert {name: points for name, points in lines.items() if "decode" in name} == {
        "0/e0 decode": {0: 10, 1: 11, 2: 12},
        "0/e0 decode after restart 1": {3: 13, 4: 14, 5: 15, 6: 16, 7: 17},
        "0/e0 decode after restart 2": {8: 18, 9: 19, 10: 20},
    }


def test_a_million_steps_are_thinned_to_their_peaks(cli, tmp_path):
    prefill_peaks, decode_peaks = {123_456: 77, 999_999: 55}, {0: 300, 400_010: 400, 700_001: 500}

    def step(nth):
        # 50 steps a second. The first restart falls within a second, and the second follows a pause.
        restart = max(start for start in (0, 400_010, 750_000) if start <= nth)
        pause = 90_000 if nth >= 750_000 else 0
        return Step(nth * 20 + pause, nth - restart, prefill_peaks.get(nth, nth % 2), decode_peaks.get(nth, nth % 9))

    lines, notices = chart(cli, tmp_path, Engine(AWKWARD).steps(map(step, range(1_000_000))))
    assert "Thinned: each point is the peak of 1000 steps" in notices

    def line(first, end, usual, peaks):
        return dict.fromkeys(range(first, end, 1000), usual) | peaks

    assert lines == {
        "0/e0 prefill (peak of 1000)": line(0, 401_000, 1, {123_000: 77}),
        "0/e0 decode (peak of 1000)": line(0, 401_000, 8, {0: 300}),
        "0/e0 prefill after restart 1 (peak of 1000)": line(400_000, 750_000, 1, {}),
        "0/e0 decode after restart 1 (peak of 1000)": line(400_000, 750_000, 8, {400_000: 400, 700_000: 500}),
        "0/e0 prefill after restart 2 (peak of 1000)": line(750_000, 1_000_000, 1, {999_000: 55}),
        "0/e0 decode after restart 2 (peak of 1000)": line(750_000, 1_000_000, 8, {}),
    }


def test_many_engines_share_the_point_limit(cli, tmp_path):
    engines = [Engine(AWKWARD, task).steps(Step(nth, nth, 0, task) for nth in range(1000)) for task in range(40)]
    lines, _ = chart(cli, tmp_path, *engines)
    assert (len(lines), sum(map(len, lines.values()))) == (80, 20_000)


def test_steps_that_two_files_hold_count_once(cli, tmp_path):
    steps = [Step(nth * 400, nth, 0, nth + 1) for nth in range(6)]
    lines, _ = chart(cli, tmp_path, Engine(AWKWARD).steps(steps[:5]), Engine(AWKWARD, model="").steps(steps[2:]))
    assert lines["0/e0 decode"] == {nth: nth + 1 for nth in range(6)}


def test_an_empty_chart_gives_the_true_reason(cli, tmp_path):
    logged = Engine("/logged").gauge("num_requests_running", [1] * 9).steps([Step(0, 0, 1, 1)])
    store = write_store(tmp_path, logged, Engine("/quiet").gauge("num_requests_running", [1] * 9))

    def said(job, minute):
        viewer = Viewer(cli, store, START_MS + minute * 60_000, START_MS + (minute + 1) * 60_000)
        return viewer.look("serve", "Batch Size by Batch ID", job=job).notices

    assert "A step was last seen at" in said("/logged", 1)
    assert "--enable-logging" not in said("/logged", 1) + said("/quiet", 30)
    assert "--enable-logging-iteration-details" in said("/quiet", 1)
    assert "last seen at" in said("/quiet", 30)
