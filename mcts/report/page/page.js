// Puts the page together, and draws it again for the tree that is selected.

function unpackAttempts(tree) {
  const winning = tree.winner?.steps.map((step) => step.label).join();
  tree.attempts = tree.attempts.map(([seconds, speedup, isTrial, cause, line]) => (
    { seconds, speedup, isTrial, cause: data.texts[cause], line, won: line.join() === winning }));
}

function tiles() {
  const tile = (value, caption) => html("div.tile", html("b", value), html("span", caption));
  const [trials, failed, deadEnds, merged] = data.counts;
  return html(
    "div.tiles",
    data.trees.filter((tree) => tree.leads).map(({ winner, mode, name }) =>
      tile(times(winner.speedup), `${figure(mode)}, by ${name}`)),
    tile(trials.toLocaleString("en"),
         `trials in ${count(data.trees.length, "tree")}, over ${data.seconds.toFixed(0)} s`),
    tile(failed.toLocaleString("en"),
         `failed; also ${count(deadEnds, "dead end")} and ${count(merged, "repeat")}`));
}

function treesSection(selected) {
  const overview = sharedTable(data.overview);
  overview.querySelectorAll("tbody tr").forEach((row, index) => {
    const tree = data.trees[index];
    row.onclick = () => select(tree, "#selected");
    row.cells[0].replaceChildren(html("button.link", tree.name));
    row.classList.toggle("selected", tree === selected);
    row.classList.toggle("opens-class", tree.sizeClass !== data.trees[index - 1]?.sizeClass);
  });
  return section(
    "trees", "What was tried", overview,
    note("A speedup is over the reference, as a geometric mean over the tree's sizes and ",
         "families. Select a tree to have it explained below."));
}

function winnerSection(winner) {
  if (!winner) return section("winner", "What won", html("p", "No plan of this tree passed."));
  return section(
    "winner", "What won",
    html("p", winner.description.split("`").map((part, i) => (i % 2 ? code(part) : part))),
    html("div.columns",
         html("div", sharedTable(winner.timings),
              note(winner.retimed ? "From the re-measurement." : "From its trial; it was not retimed.",
                   data.measured && winner.bitIdentical && " Bit-identical to the reference.")),
         html("div", html("h4", "Its trace, for --apply"),
              html("pre.trace", { tabindex: 0 }, winner.trace || "(the root program)"))));
}

const limitSection = ({ limit, kernels }) =>
  section("limit", "Distance to the hardware limit", html("p", limit), sharedTable(kernels));

function failuresSection() {
  const kinds = data.failures.map(([verdict, meaning, cases, causes]) => fold(
    "kind",
    [code(verdict), html("b", `${cases}`), bar(cases / data.failures[0][2], "span.loss"),
     html("span.why", meaning)],
    () => html("div.body", sharedTable(causes))));
  return section("failures", "Failures in the whole run", kinds.length ? kinds : html("p", "None."));
}

const main = document.querySelector("main");
const overview = html("div");
const explanation = html("div");
const picker = html(
  "select", { "aria-label": "Tree", onchange: () => select(data.trees[picker.selectedIndex]) },
  data.trees.map((tree) => html("option", tree.name)));

function select(tree, scrollTo) {
  const { winner } = tree;
  overview.replaceChildren(progressSection(tree, select), treesSection(tree));
  picker.selectedIndex = data.trees.indexOf(tree);
  explanation.replaceChildren(
    winnerSection(winner), ...(winner ? [limitSection(winner), gainsSection(winner)] : []),
    treeSection(tree));
  if (scrollTo) document.querySelector(scrollTo).scrollIntoView();
}

main.append(html("header", html("h1", "Search report"), note(data.run),
                 html(data.measured ? "p" : "p.warning", data.provenance)));
if (data.trees.length) {
  data.trees.forEach(unpackAttempts);
  const links = Object.entries(
    { winner: "Winner", limit: "Limit", gains: "Moves", tree: "Tree", failures: "Failures" });
  const navigation = html("nav", picker, links.map(([id, name]) => html("a", { href: `#${id}` }, name)));
  main.append(tiles(), overview, html("div", { id: "selected" }, navigation, explanation),
              failuresSection());
  select(data.trees.find((tree) => tree.leads) ?? data.trees[0]);
}
