// The whole run's failures, by kind and cause.

function causeRow({ count: cases, detail, tree, trace, final }) {
  return html(
    "tr", number(`${cases}`), html("td.message", detail || "(no message)"),
    html("td", fold("list", [code(tree), final && ", in the re-measurement"], () => code(trace))));
}

function failuresSection() {
  const most = data.failures[0]?.count;
  const kinds = data.failures.map((kind) => fold(
    "kind",
    [code(kind.verdict), html("b", `${kind.count}`), bar(kind.count / most, "span.loss"),
     html("span.why", kind.meaning)],
    () => html("div.body", table([">Count", "For example", "Its tree and trace"],
                                 kind.causes.map(causeRow)))));
  return section(
    "failures", "Failures in the whole run", kinds.length ? kinds : html("p", "None."));
}
