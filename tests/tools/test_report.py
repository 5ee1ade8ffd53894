"""The benchmark's arithmetic and verdicts, on made-up samples."""

import pytest

from networking_fastsg.sandbox import SandboxError
from tools.bench import report, shortcuts, targets
from tools.bench.figures import Figure, Verdict, load, number, rate, ratio, share
from tools.bench.plan import QUICK, Plan
from tools.bench.results import Results, merged

REQUESTS = {"create_port": 8, "update_port": 8, "show": 5, "bulk": 10, "add_address": 5}
# Each figure is just on the good side of its target.
PASSING = {
    "fastsg": {
        "member/100/from_request": 0.04,
        "member/1000/from_request": 0.0499,
        "member/50000/from_request": 0.0599,
        "member/100/from_commit": 0.02,
        "member/1000/from_commit": 0.025,
        "member/10000/from_commit": 0.0299,
        "member/50000/from_commit": 0.0299,
        "member/1000/flow_mods": 1,
        "member/1000/cpu": 0.089,
        "rule/from_request": 0.099,
        **{f"requests/{name}": 0.99 for name in REQUESTS},
        **{f"shortcuts/{case.name}, on": 0.79 for case in shortcuts.CASES},
        **{f"shortcuts/{case.name}, off": 1 for case in shortcuts.CASES},
        "rule/flow_mods": 2,
        "requests/add_addresses": 0.2,
        "deny/5000/loaded": 1,
        "deny/50000/loaded": 12,
        "plug/1000/request_to_active": 0.59,
        "provider/few_active": 0.4,
        "provider/many_active": 0.49,
        "burst/enforced": 2.9,
        "burst/active": 13,
        "restart/100/in_sync": 8,
        "restart/1000/in_sync": 8.9,
        "restart/10000/in_sync": 9.9,
        "restart/5000/bytes": 990_000,
        "api/latency_1": 0.1,
        "api/latency_4": 0.2,
        "api/rate_4": 18.2,
        "fleet/from_request": 0.99,
        "fleet/burst_messages": 100,
        "bystander/ours": 0,
        "life/100/bytes": 50_000,
        "life/1000/bytes": 59_000,
        "uninvolved/cpu_idle": 0.01,
        "uninvolved/cpu_busy": 0.0109,
        "uninvolved/memory_idle": 100e6,
        "uninvolved/memory_busy": 109e6,
        "quarantine/30": 0.1,
        "quarantine/325": 0.149,
        "sync/sync": 2,
        "sync/show": 1,
        "records/rate_on": 951,
        "records/rate_off": 1000,
        "records/scan_megaflows_on": 4,
        "records/scan_megaflows_off": 2,
        "records/scan_cpu_on": 0.05,
        "records/1000/silent": 0,
        "memory/100": 100e6,
        "memory/25000": 120e6,
        "memory/50000": 149e6,
        "datapath/1/rate": 910,
        "datapath/50/rate": 455,
        "datapath/1/megaflows": 10,
        "datapath/50/megaflows": 109,
        **{f"multicast/{count}/share": 1 for count in (80, 1000)},
        **{f"multicast/{count}/extra": 0 for count in (80, 1000)},
        "deny/rate_without": 1000,
        "deny/rate_with": 901,
        "deny/rate_long": 901,
        "deny/megaflows_short": 12,
        "deny/megaflows_long": 12,
        "deny/flow_mods": 2,
        "neighbour/quiet/revoked": 0.5,
        "neighbour/load/revoked": 0.5,
        "neighbour/churn/revoked": 0.5,
        "neighbour/quiet/active": 0.25,
        "neighbour/load/active": 0.5,
        "neighbour/churn/active": 0.5,
    },
    "openvswitch": {
        "api/member_reply": 0.05,
        "life/1000/bytes": 18e6,
        "requests/add_addresses": 20.1,
        "member/1000/cpu": 9,
        "rule/from_request": 20,
        **{f"requests/{name}": factor for name, factor in REQUESTS.items()},
        "restart/1000/in_sync": 27,
        "plug/1000/request_to_active": 12,
        "burst/enforced": 30,
        "burst/active": 40,
        "restart/5000/bytes": 10e6,
        "api/latency_1": 0.1,
        "api/latency_4": 0.2,
        "api/rate_4": 20,
        "datapath/1/rate": 1000,
        "datapath/50/rate": 500,
        "datapath/1/megaflows": 10,
        "datapath/50/megaflows": 100,
    },
    "ovn": {"member/1000/from_commit": 0.026, "member/10000/from_commit": 0.3},
}


def passing():
    samples = {
        system: {name: [value] for name, value in values.items()}
        for system, values in PASSING.items()
    }
    return Results(Plan(), {"cpu": "any"}, samples)


def titles(results, verdict):
    return [row.title for row in targets.rows(results) if row.verdict is verdict]


def test_a_figure_shows_its_median_worst_trial_and_trials():
    assert str(Figure("x", [1.5, 0.002, 0.01])) == "x: 10 ms (worst 1.5 s, n=3)"
    assert str(Figure("x", [5, 9, 7], rate)) == "x: 7/s (worst 5/s, n=3)"
    assert str(Figure("x", [1, 0.99999, 1], share)) == "x: 100% (worst 99.99%, n=3)"
    assert str(Figure("x", [0.01, 0.025, 0.04], load)) == "x: 2.5% (worst 4%, n=3)"


def test_a_ratio_is_of_medians():
    assert (
        str(ratio("x", Figure("", [1, 2, 90]), Figure("", [0.01, 0.02, 5]), 99)) == "x: 100x, met"
    )


def test_a_count_of_zero_gives_no_ratio():
    check = ratio("x", Figure("", [4], number), Figure("", [0], number), 1)
    assert str(check) == "x: no ratio, missed"


def test_a_revocation_before_the_reply_shows_no_negative_time():
    results = passing()
    results.samples["fastsg"]["neighbour/quiet/revoked"] = [-0.01]
    assert "fastsg, revocation, quiet: 0 ms" in report.text(results)


def test_every_row_can_be_met():
    assert len(titles(passing(), Verdict.MET)) == len(targets.rows(passing())) == 24


@pytest.mark.parametrize(
    ("system", "name", "value", "row"),
    [
        ("openvswitch", "api/member_reply", 0.049, "A member"),
        ("fastsg", "requests/add_addresses", 0.21, "Addresses"),
        ("fastsg", "deny/50000/loaded", 12.1, "Addresses"),
        ("fastsg", "member/50000/from_request", 0.061, "A member"),
        *(("fastsg", f"requests/{name}", 1.01, "Requests") for name in REQUESTS),
        ("fastsg", "restart/1000/in_sync", 9.1, "Agent restart"),
        ("ovn", "member/1000/from_commit", 0.024, "The same from the database"),
        ("ovn", "member/10000/from_commit", 0.29, "The same from the database"),
        ("fastsg", "member/100/from_commit", 0.019, "The same from the database"),
        ("fastsg", "member/1000/flow_mods", 0, "Flow mods"),
        ("fastsg", "member/1000/cpu", 0.091, "Flow mods"),
        ("fastsg", "rule/from_request", 0.101, "One rule"),
        ("fastsg", "rule/flow_mods", 3, "One rule"),
        ("fastsg", "multicast/1000/share", 0.99999, "Multicast"),
        ("fastsg", "multicast/80/extra", 1, "Multicast"),
        ("fastsg", "plug/1000/request_to_active", 0.61, "A port is created"),
        ("fastsg", "provider/many_active", 0.51, "From the plug"),
        ("fastsg", "burst/enforced", 3.1, "80 ports"),
        ("fastsg", "burst/active", 13.4, "80 ports"),
        ("fastsg", "restart/10000/in_sync", 10.1, "Agent restart"),
        ("fastsg", "restart/5000/bytes", 1.01e6, "Agent restart"),
        ("fastsg", "api/latency_4", 0.201, "Creating a port"),
        ("fastsg", "api/rate_4", 17.9, "Creating a port"),
        ("fastsg", "fleet/from_request", 1.01, "1,000 simulated"),
        ("fastsg", "fleet/burst_messages", 101, "1,000 simulated"),
        ("fastsg", "bystander/ours", 1, "Bytes"),
        ("fastsg", "sync/sync", 2.01, "A feed"),
        ("fastsg", "records/rate_on", 949, "Traffic records"),
        ("fastsg", "records/scan_megaflows_on", 5, "Traffic records"),
        ("fastsg", "records/scan_cpu_on", 0.051, "Traffic records"),
        ("fastsg", "memory/50000", 150e6, "Agent memory"),
        ("fastsg", "memory/25000", 110e6, "Agent memory"),
        ("fastsg", "datapath/50/rate", 445, "Data path"),
        ("fastsg", "datapath/50/megaflows", 111, "Data path"),
        ("fastsg", "deny/rate_long", 899, "10 cloud-wide denies"),
        ("fastsg", "deny/megaflows_long", 13, "10 cloud-wide denies"),
        ("fastsg", "deny/flow_mods", 3, "10 cloud-wide denies"),
        ("fastsg", "neighbour/load/revoked", 0.51, "Another project"),
        ("fastsg", "neighbour/churn/revoked", 0.51, "Another project"),
        ("fastsg", "neighbour/load/active", 0.51, "Another project"),
        ("fastsg", "neighbour/churn/active", 0.51, "Another project"),
    ],
)
def test_a_figure_just_past_its_target_misses_that_row_only(system, name, value, row):
    results = passing()
    results.samples[system][name] = [value]
    [missed] = titles(results, Verdict.MISSED)
    assert missed.startswith(row)


def test_one_trial_with_more_flow_mods_is_a_miss():
    results = passing()
    results.samples["fastsg"]["member/1000/flow_mods"] = [1, 1, 3]
    assert "1 flow mod: 1 or 3, missed" in report.text(results)


def test_one_slow_revocation_beside_a_neighbour_is_a_miss():
    results = passing()
    results.samples["fastsg"]["neighbour/load/revoked"] = [0.01, 0.02, 0.6]
    assert "within 0.5 s, load: 600 ms, missed" in report.text(results)


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([30], "over 30 s (n=1)"),
        ([2, 30], "over 16 s (worst over 30 s, n=2)"),
        ([2, 3, 30], "3 s (worst over 30 s, n=3)"),
    ],
)
def test_a_trial_that_was_given_up_is_shown_as_a_lower_bound(values, shown):
    results = passing()
    results.samples["openvswitch"]["neighbour/load/active"] = values
    assert f"openvswitch, new port, load: {shown}" in report.text(results)
    assert not titles(results, Verdict.MISSED)


def test_two_timeouts_do_not_make_a_ratio_that_is_met():
    results = passing()
    for condition in ("quiet", "load", "churn"):
        results.samples["fastsg"][f"neighbour/{condition}/active"] = [30]
    assert "within 2x of quiet, load: no ratio, missed" in report.text(results)


def test_nothing_is_met_without_figures():
    assert len(titles(Results(Plan()), Verdict.NOT_MEASURED)) == 24


def test_the_samples_of_a_failed_step_do_not_count():
    results = passing()
    results.failures["openvswitch burst"] = "waited in vain"
    assert titles(results, Verdict.NOT_MEASURED) == ["80 ports at once, from the plug"]
    assert "FAILED openvswitch burst: waited in vain" in report.text(results)


def test_the_table_for_the_manual_keeps_rows_that_miss():
    results = passing()
    results.samples["fastsg"]["bystander/ours"] = [5]
    table = report.restructured_text(results)
    assert (table.count("**met**"), table.count("**missed**")) == (23, 1)


def test_results_survive_their_file(tmp_path):
    passing().save(tmp_path / "results.json")
    assert Results.load(tmp_path / "results.json") == passing()


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"plan": {"memory_sizes": [], "x": 1}}'])
def test_another_file_is_refused_by_name(tmp_path, content):
    (tmp_path / "other.json").write_text(content)
    with pytest.raises(SandboxError, match=r"other\.json"):
        Results.load(tmp_path / "other.json")


def test_a_later_run_replaces_only_the_steps_that_it_took():
    earlier = passing()
    earlier.failures["fastsg burst"] = "waited in vain"
    later = Results(Plan(), durations={"fastsg burst": 1})
    later.add("fastsg", "burst", enforced=1)
    whole = merged([earlier, later])
    assert whole.get("fastsg", "burst/enforced") == [1]
    assert whole.get("fastsg", "burst/active") == []
    assert whole.get("openvswitch", "burst/active") == [40]
    assert "merged from 2 runs" in report.text(whole)


def test_quick_figures_are_not_merged_into_full_ones():
    with pytest.raises(SandboxError, match="quick"):
        merged([passing(), Results(QUICK)])
