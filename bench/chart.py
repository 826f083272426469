"""Draws the README's chart: fastrec bench --json | python bench/chart.py docs/ratios.svg"""

import json
import sys

import matplotlib.pyplot as plt

GREY = "#808080"  # Readable on light and dark pages.
measured = json.load(sys.stdin)
ratios = {
    workload["name"]: next(r["ratio"] for r in workload["results"] if r["contender"] == "fastrec")
    for workload in measured["workloads"]
}

plt.rcParams.update({"svg.fonttype": "none", "text.color": GREY, "ytick.color": GREY})
figure, axes = plt.subplots(figsize=(6.4, 2.4), schedule="constrained")
names = sorted(ratios, key=ratios.get)
bars = axes.barh(names, [ratios[name] for name in names], color="#2f7ed8")
axes.bar_label(bars, [f"{ratios[name]:.1f}x" for name in names], padding=3)
axes.axvline(1, color=GREY, linewidth=1)
axes.set_title(
    f"Speed against the best tuned tf.data (CRCs on, {measured['machine']['cores']} cores)",
    fontsize=10,
    loc="left",
)
axes.xaxis.set_visible(False)
axes.tick_params(length=0)
axes.spines[:].set_visible(False)
figure.savefig(sys.argv[1], transparent=True)
