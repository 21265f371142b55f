// Best so far against time: a curve for each tree of a class, and a dot for each trial of one.

const CHART = { width: 560, height: 290, left: 48, right: 14, top: 12, bottom: 46 };

// Round values from `least` to `most`, or just beyond them.
function ticks(least, most) {
  const power = 10 ** Math.floor(Math.log10((most - least) / 6));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor * 7 >= most - least);
  const first = Math.floor(least / step);
  const length = Math.ceil(most / step) - first + 1;
  return Array.from({ length }, (_, i) => +((first + i) * step).toPrecision(6));
}

// Spans every curve, but not the slowest tenth of the trials, which would flatten them.
function speedupTicks(trees, shown) {
  const passed = (tree) => tree.attempts.map(({ speedup }) => speedup).filter(Boolean);
  const sorted = passed(shown).sort((a, b) => a - b);
  const spanned = [sorted[Math.floor(sorted.length / 10)] ?? 1];
  for (const tree of trees.filter(({ firstSpeedup }) => firstSpeedup)) {
    spanned.push(tree.firstSpeedup, passed(tree).reduce((a, b) => Math.max(a, b), 0));
  }
  return ticks(0.99 * Math.min(...spanned), 1.01 * Math.max(...spanned));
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
  const speedups = speedupTicks(trees, shown);
  const [low, high] = [speedups[0], speedups.at(-1)];
  const x = (seconds) => left + ((width - left - right) * seconds) / span;
  const y = (speedup) =>
    height - bottom - ((height - top - bottom) * Math.max(0, speedup - low)) / (high - low);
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
    ticks(0, span).filter((tick) => tick <= span)
      .map((tick) => label(x(tick), y(0) + 17, "middle", `${tick}`)),
    label(x(span / 2), height - 8, "middle", "seconds"),
    low <= 1 && 1 <= high && rule(1, "reference"),
    trees.filter((tree) => tree !== shown).map(curve),
    shown.attempts.filter(({ isTrial }) => isTrial).map((trial) => trialMark(trial, x, y)),
    curve(shown));
}

function progressSection(selected, select) {
  const modes = [...new Set(data.trees.map((tree) => tree.mode))];
  const charts = modes.map((mode) => {
    const trees = data.trees.filter((tree) => tree.mode === mode);
    const shown = selected.mode === mode ? selected : trees.find((tree) => tree.leads) ?? trees[0];
    const classmates = trees.filter((tree) => tree.sizeClass === shown.sizeClass);
    return html("figure", html("figcaption", html("b", mode), " ", code(shown.name)),
                progressChart(classmates, shown, select));
  });
  return section(
    "progress", figure("Best speedup so far"), html("div.columns", charts),
    note("Dots are the named tree's trials; those too slow for the scale lie on its floor, and ",
         "red ticks are failures. Grey curves are the other trees of its class."));
}
