"""Time to enforce against group size, for each system."""

import statistics
from pathlib import Path

from networking_fastsg.sandbox.errors import MissingRequirement, SandboxError
from tools.bench.figures import seconds
from tools.bench.plan import System
from tools.bench.results import Results

_STYLES = {
    System.OPENVSWITCH: ("stock openvswitch", "#D55E00", "s"),
    System.IPTABLES_HYBRID: ("stock iptables_hybrid", "#E69F00", "^"),
    System.OVN: ("OVN, without Neutron", "#009E73", "D"),
    System.FASTSG: ("fastsg", "#0072B2", "o"),
}


def draw(results: Results, path: Path) -> None:
    """Draws the times from the commit, which is the one moment that all four systems have."""
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        raise MissingRequirement("the chart needs matplotlib (pip install matplotlib)") from None

    plan = results.plan
    every = plan.small, plan.medium, plan.large, plan.huge, plan.most
    curves = {
        system: {
            n: times for n in every if (times := results.get(system, f"member/{n}/from_commit"))
        }
        for system in _STYLES
    }
    sizes = sorted({members for curve in curves.values() for members in curve})
    if not sizes:
        raise SandboxError("there is nothing to draw without the measure 'member'")
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    for system, curve in curves.items():
        if not curve:
            continue
        label, colour, marker = _STYLES[system]
        low, high = [min(it) for it in curve.values()], [max(it) for it in curve.values()]
        median = [statistics.median(it) for it in curve.values()]
        axes.plot(list(curve), median, label=label, color=colour, marker=marker, linewidth=2)
        axes.fill_between(list(curve), low, high, color=colour, alpha=0.15, linewidth=0)
        end = (max(curve), median[-1])
        axes.annotate(seconds(end[1]), end, (8, -3), textcoords="offset points", color=colour)
    axes.set(xscale="log", yscale="log", xlim=(sizes[0] / 1.2, sizes[-1] * 1.9))
    axes.set_title("A member joins or leaves a security group")
    axes.set_xlabel(f"members, {results.plan.local_ports} of them on the host")
    axes.set_ylabel("database commit to enforcement\n(median and range)")
    axes.set_xticks(sizes, [f"{members:,}" for members in sizes])
    axes.yaxis.set_major_formatter(lambda value, _: seconds(value))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(_STYLES), frameon=False)
    # The same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "fastsg", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
