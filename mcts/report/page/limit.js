// How near each of a winner's kernels comes to the hardware's limit.

const UNITS = ["Tensor", "FMA", "Shared", "L2", "DRAM"];

function kernelRow({ name, ms, share, limit, units }) {
  return html(
    "tr", html("td", code(name)), number(ms.toFixed(3)),
    html("td", html("div.gauge", bar(share), percent(share))), html("td", limit),
    units.map((unit) => number(percent(unit))));
}

function limitSection({ share, kernels }) {
  const title = "Distance to the hardware limit";
  if (share === null) return section("limit", title, html("p", "Unknown. ", data.whyNoCounters));
  const titles = ["Kernel", ">ms", "Busiest unit, of its peak", "Limited by"];
  return section(
    "limit", title,
    html("p", "The kernels reach ", html("b", percent(share)),
         " of the limit, weighed by their times."),
    table([...titles, ...UNITS.map((unit) => `>${unit}`)], kernels.map(kernelRow)),
    note("From the counters of each kernel run alone, at the first size on the first family. ",
         "What bank conflicts waste does not count towards the limit."));
}
