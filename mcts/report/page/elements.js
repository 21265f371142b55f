// Building blocks. Strings only ever become text nodes, so a journal's text is never markup.

const data = JSON.parse(document.getElementById("data").textContent);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

// html("td.number", ...children), with an object of attributes as an optional first child.
function html(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(element, children[0]?.constructor === Object ? children.shift() : {}, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// A title that starts with ">" heads a column of numbers.
function table(titles, rows) {
  const head = titles.map((title) =>
    title.startsWith(">") ? html("th.number", title.slice(1)) : html("th", title));
  return html("div.scrolls", html("table", html("thead", html("tr", head)), html("tbody", rows)));
}

// A Table of tables.h, whose columns are of these kinds.
const [WORDS, NUMBER, GAUGE, LITERAL, LONG] = [0, 1, 2, 3, 4];
function sharedTable({ columns, rows }) {
  const gauge = (text, i) => bar(parseFloat(text) /
    (text.endsWith("%") ? 100 : Math.max(...rows.map((row) => parseFloat(row[i]) || 0))));
  const cell = (text, i) => ({
    [WORDS]: () => html("td", text),
    [NUMBER]: () => number(text),
    [GAUGE]: () => html("td", parseFloat(text) ? html("div.gauge", gauge(text, i), text) : text),
    [LITERAL]: () => html("td", code(text)),
    [LONG]: () => html("td", fold("list", "show", () => code(text))),
  })[columns[i][1]]();
  const titles = columns.map(([title, kind]) => (kind === NUMBER ? `>${title}` : title));
  return rows.length > 0 && table(titles, rows.map((row) => html("tr", row.map(cell))));
}

// Its body is made when it is first unfolded: a whole run would be too many elements.
function fold(selector, summary, makeBody) {
  const details = html(`details.${selector}`, html("summary", summary));
  details.addEventListener("toggle", () => fill(details, {}, [makeBody()]), { once: true });
  return details;
}

function bar(share, selector = "span") {
  const filled = html(selector);
  filled.style.width = `${100 * Math.min(1, Math.max(0, share))}%`;
  return html("span.bar", filled);
}

const section = (id, title, ...children) => html("section", { id }, html("h2", title), children);
const note = (...children) => html("p.note", children);
const code = (text) => html("code", text);
const number = (text) => html("td.number", text);

const times = (ratio) => (ratio ? `${ratio.toFixed(3)}×` : "–");
const signed = (gain) => `${gain < 0 ? "−" : "+"}${Math.abs(100 * gain).toFixed(1)}%`;
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const figure = (name) => (data.measured ? name : `${name} (estimate)`);
