// Best so far against time: a curve for each tree of a mode, and a dot for each trial of one.

const CHART = { width: 560, height: 290, left: 44, right: 14, top: 12, bottom: 46 };

// Round values from 0 to `most`, or just beyond.
function ticks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 6));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor * 7 >= most);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, i) => +(i * step).toPrecision(6));
}

function bestSoFar(tree, x, y) {
  let best = 0;
  let path = "";
  for (const { seconds, speedup, isTrial } of tree.attempts) {
    if (!isTrial || speedup <= best) continue;
    path += best ? `H${x(seconds)}V${y(speedup)}` : `M${x(seconds)},${y(speedup)}`;
    best = speedup;
  }
  return path && `${path}H${x(data.seconds)}`;
}

function trialMark({ seconds, speedup, cause }, x, y) {
  const title = svg("title", {}, `${seconds.toFixed(0)} s: ${speedup ? times(speedup) : cause}`);
  if (!speedup) return svg("path", { class: "miss", d: `M${x(seconds)},${y(0)}v-7` }, title);
  return svg("circle", { class: "trial", cx: x(seconds), cy: y(speedup), r: 2.2 }, title);
}

function progressChart(trees, shown, select) {
  const { width, height, left, right, top, bottom } = CHART;
  const span = Math.max(data.seconds, 1);
  const fastest = trees.flatMap((tree) => tree.attempts)
    .reduce((most, { speedup }) => Math.max(most, speedup), 1);
  const speedups = ticks(fastest * 1.02);
  const x = (seconds) => left + ((width - left - right) * seconds) / span;
  const y = (speedup) => height - bottom - ((height - top - bottom) * speedup) / speedups.at(-1);
  const rule = (speedup, kind) =>
    svg("path", { class: kind, d: `M${left},${y(speedup)}H${x(span)}` });
  const label = (across, down, anchor, text) =>
    svg("text", { x: across, y: down, "text-anchor": anchor }, text);
  const curve = (tree) => svg(
    "path",
    { class: tree === shown ? "curve shown" : "curve", d: bestSoFar(tree, x, y),
      onclick: () => select(tree) },
    svg("title", {}, tree.name));

  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Best speedup against time" },
    speedups.map((tick) => [rule(tick, "grid"), label(left - 6, y(tick) + 4, "end", `${tick}×`)]),
    ticks(span).filter((tick) => tick <= span)
      .map((tick) => label(x(tick), y(0) + 17, "middle", `${tick}`)),
    label(x(span / 2), height - 8, "middle", "seconds"),
    rule(1, "reference"),
    trees.filter((tree) => tree !== shown).map(curve),
    shown?.attempts.filter(({ isTrial }) => isTrial).map((trial) => trialMark(trial, x, y)),
    shown && curve(shown));
}

function progressSection(selected, select) {
  const modes = [...new Set(data.trees.map((tree) => tree.mode))];
  const charts = modes.map((mode) => {
    const trees = data.trees.filter((tree) => tree.mode === mode);
    const shown = selected.mode === mode ? selected : trees.find((tree) => tree.leads);
    return html("figure", html("figcaption", html("b", mode), " ", shown && code(shown.name)),
                progressChart(trees, shown, select));
  });
  return section(
    "progress", figure("Best speedup so far"), html("div.columns", charts),
    note("Dots are the named tree's trials, and red ticks its failures. Grey curves are the ",
         "mode's other trees, and the dashed line is the reference."));
}
