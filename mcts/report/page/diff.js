// Two programs side by side, with what is the same in both folded away.

const CONTEXT_LINES = 2;

// Rows of [before, after], by the longest common subsequence. A missing line is undefined.
function alignLines(before, after) {
  const common = Array.from({ length: before.length + 1 }, () => new Uint32Array(after.length + 1));
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      common[i][j] = before[i] === after[j]
        ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const rows = [];
  for (let i = 0, j = 0; i < before.length || j < after.length;) {
    const [removed, added] = [[], []];
    while (before[i] !== after[j]) {
      const removes =
        j === after.length || (i < before.length && common[i + 1][j] >= common[i][j + 1]);
      if (removes) removed.push(before[i++]);
      else added.push(after[j++]);
    }
    while (removed.length || added.length) rows.push([removed.shift(), added.shift()]);
    if (i < before.length) rows.push([before[i++], after[j++]]);
  }
  return rows;
}

function diffRow([before, after]) {
  const cell = (line, kind) =>
    line === undefined ? html("td.gap") : html(before === after ? "td" : `td.${kind}`, line);
  return html("tr", cell(before, "removed"), cell(after, "added"));
}

function hiddenRows(rows) {
  const onclick = () => row.replaceWith(...rows.map(diffRow));
  const button = html("button", { onclick }, `Show ${count(rows.length, "unchanged line")}`);
  const row = html("tr.skipped", html("td", { colspan: 2 }, button));
  return row;
}

function diffTable(before, after) {
  const rows = alignLines(before, after);
  const nearChange = (i) =>
    rows.slice(Math.max(0, i - CONTEXT_LINES), i + CONTEXT_LINES + 1).some(([a, b]) => a !== b);
  const shown = [];
  for (let i = 0; i < rows.length;) {
    const hidden = [];
    while (i < rows.length && !nearChange(i)) hidden.push(rows[i++]);
    shown.push(hidden.length ? hiddenRows(hidden) : diffRow(rows[i++]));
  }
  return html("div.diff", table(["IR before the move", "IR after it"], shown));
}
