// The winning path: what each choice gained, the readings that say why, and its change to the IR.

const yardstick = (step) => (step.rivals[0]?.gain == null ? null : step.rivals[0]);
const isClear = (rival) => rival.others.length === 0;
const none = (rival) => (rival.otherPair ? "none †" : "none");

function whyInBrief(step) {
  const rival = yardstick(step);
  if (!rival) return step.rivals.length ? "no other choice passed" : "no other choice was tried";
  if (rival.sameCode) return "the same code";
  if (!step.highlights.length) return "no clear change";
  return step.highlights.map((change) => [html("span", change), " "]);
}

// What the rival chose, without the words that it shares with the winner's choice.
function againstInBrief(step, rival) {
  const [own, other] = [step, rival].map(({ label }) => data.texts[label]);
  if (other.startsWith("no ")) return "no move";
  const [owns, others] = [own, other].map((move) => move.split(/[(),] ?/).slice(2));
  return others.filter((argument) => argument && !owns.includes(argument)).join(", ") || other;
}

function stepSummary(step, largest) {
  const rival = yardstick(step);
  const label = html(step.isMove ? "code" : "code.declined", data.texts[step.label]);
  const why = html("span.why", whyInBrief(step));
  if (!rival) return [label, html("span"), html("span.gain.unknown", "not measured"), why];
  const clear = isClear(rival);
  return [
    label, html("code.against", againstInBrief(step, rival)),
    html(clear ? "span.gain" : "span.gain.unknown", signed(rival.gain)),
    bar(Math.abs(rival.gain) / largest,
        `span${clear ? "" : ".shared"}${rival.gain < 0 ? ".loss" : ""}`),
    html("span.others", clear ? none(rival) : `${rival.others.length}`), why,
  ];
}

function rivalRow(rival) {
  const others = rival.others.map((text) => html("div", code(data.texts[text])));
  return html(
    "tr", html("td", code(data.texts[rival.label])),
    rival.gain === null
      ? html("td.failed", { colspan: 3 }, data.texts[rival.cause])
      : [times(rival.speedup), times(rival.baseSpeedup), signed(rival.gain)].map(number),
    html("td", isClear(rival) ? none(rival) : fold("list", `${others.length}`, () => others)));
}

function rivalsPanel(step) {
  if (!step.rivals.length) return note("No path made another choice here, so no gain is known.");
  return html(
    "div", html("h4", "Other choices, each by its nearest pair of trials"),
    table(["Choice", `>${figure("Speedup")}`, ">With the winner's", ">Gain", "Other differences"],
          step.rivals.map(rivalRow)));
}

function evidencePanel(step) {
  const rival = yardstick(step);
  if (!rival || rival.sameCode) return null;
  const { kernel, family, has_both_counters: hasCounters, readings } = step.evidence;
  const rows = readings.map((reading) => html(
    reading.weight > 0 ? "tr.telling" : "tr", html("td", reading.name),
    number(reading.rival || "not read"), number(reading.winner)));
  const against = `>With ${againstInBrief(step, rival)}`;
  const noCounters = data.measured ? "There are no counters to compare for these inputs." : data.whyNoCounters;
  return html(
    "div.evidence",
    rows.length > 0 && [html("h4", "Kernel ", code(kernel), " on ", code(family)),
                        table([figure("Reading"), against, ">Winner's choice"], rows)],
    !hasCounters && note(noCounters));
}

function irPanel(winner, position) {
  if (!winner.steps[position].isMove) return note("Declining a move leaves the IR as it was.");
  const [before, after] = winner.programs.slice(position, position + 2)
    .map((program) => program.map((line) => data.texts[line]));
  if (!after) return note("This build cannot replay the path this far: ", winner.replayError);
  return diffTable(before, after);
}

function gainsSection(winner) {
  // A distant rival's gain would dwarf those that say something about one move.
  const rivals = winner.steps.map(yardstick).filter((rival) => rival && isClear(rival));
  const largest = Math.max(0.1, ...rivals.map(({ gain }) => Math.abs(gain)));
  const row = (step, position) => fold("step", stepSummary(step, largest), () => html(
    "div.body", html("div.columns", rivalsPanel(step), evidencePanel(step)),
    irPanel(winner, position)));
  const rowsOf = (wanted) => winner.steps.map((step, at) => wanted(step) && row(step, at));
  const isUncontested = (step) => step.isMove && !step.rivals.length;
  const uncontested = winner.steps.filter(isUncontested).length;
  const rows = [
    rowsOf((step) => step.rivals.length > 0),
    uncontested > 0 && fold(
      "run", `${count(uncontested, "move")} for which no other choice was tried`,
      () => rowsOf(isUncontested)),
  ];
  const titles = ["Choice", "Against", figure("Gain"), "", "Other differences", "Why"]
    .map((title) => html("span", title));
  return section(
    "gains", "What each move gained",
    note(data.howToReadGains, "A hatched bar has other differences. ",
         "Unfold a move for its counters and its IR."),
    html("div.scrolls", html("div.steps", html("div.titles", titles), rows)));
}
