// Answers as elements. Text only ever becomes a text node, so nothing in it is markup.
"use strict";

const MOST_CLASSES = 5, MOST_ROWS = 200;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const note = (text) => element("p", { className: "note" }, text);

function spelled(value) {
  if (Array.isArray(value)) return value.map(spelled).join(", ");
  return String(typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(6)) : (value ?? ""));
}

// A strength from -1, against, to 1, for.
function shaded(made, strength) {
  made.style.background = `rgb(var(--${strength < 0 ? "against" : "for"}) / ${0.55 * Math.abs(strength)})`;
  return made;
}

function table(header, rows) {
  const line = (tag, cells) =>
    element("tr", {}, ...cells.map((cell) => (cell instanceof Node ? cell : element(tag, {}, spelled(cell)))));
  const shown = element("table", {}, line("th", header), ...rows.slice(0, MOST_ROWS).map((row) => line("td", row)));
  const rest = rows.length > MOST_ROWS ? [note(`The first ${MOST_ROWS} of ${rows.length} rows.`)] : [];
  return element("div", { className: "scrolls" }, shown, ...rest);
}

function records(rows, leftOut = []) {
  const names = Object.keys(rows[0]).filter((name) => !leftOut.includes(name));
  return table(names, rows.map((row) => names.map((name) => row[name])));
}

function chances(row, target) {
  const prefix = `${target}_prob_`;
  const classes = Object.entries(row).filter(([name]) => name.startsWith(prefix));
  const cells = classes.sort((a, b) => b[1] - a[1]).slice(0, MOST_CLASSES).flatMap(([name, value]) => [
    element("span", {}, name.slice(prefix.length)),
    element("progress", { value }),
    element("span", {}, percent(value)),
  ]);
  return element("div", { className: "chances" }, ...cells);
}

function tagged(row, target, explain) {
  const tokens = row.tokens.map((token, step) => {
    const tag = row[`${target}_pred`][step], title = percent(row[`${target}_prob`][step]);
    const onclick = () => explain({ target, step: step + 1 });
    const button = element("button", { title, onclick }, token, element("small", {}, spelled(tag)));
    return shaded(button, tag === "O" ? 0 : 0.25);
  });
  const entities = row[`${target}_entities`] ?? [];
  return [element("div", { className: "tagged" }, ...tokens), ...(entities.length ? [records(entities)] : [])];
}

function answerView(model, { predictions, notes = [] }, explain) {
  const [row] = predictions;
  const ofTarget = (target) => {
    if (model.task === "tag" && row.offsets) return tagged(row, target, explain);
    const verdict = element("p", { className: "verdict", dir: "auto" }, spelled(row[`${target}_pred`]) || "(none)");
    return [verdict, chances(row, target)];
  };
  if (!row) return [];
  if (model.steps) return [records(predictions), ...notes.map(note)];
  if (model.task === "language") return [records(predictions, Object.keys(model.inputs))];
  const parts = Object.keys(model.targets).flatMap((target) => [element("h2", {}, target), ...ofTarget(target)]);
  return [...parts, ...notes.map(note)];
}

// Offsets count code points, where a string's own indices count halves of an emoji.
function marked(text, parts, largest) {
  const characters = Array.from(text), between = (start, end) => characters.slice(start, end).join("");
  const pieces = parts.flatMap(({ start, end, weight }, place) => [
    between(parts[place - 1]?.end ?? 0, start),
    shaded(element("mark", { title: spelled(weight) }, between(start, end)), weight / largest),
  ]);
  return element("p", { className: "marked", dir: "auto" }, ...pieces, between(parts.at(-1)?.end ?? 0));
}

function attentionTable({ read, written, weights }) {
  const cell = (share) => shaded(element("td", { title: percent(share) }), 1.8 * share);
  return table(["", ...read], written.map((token, step) => [token, ...weights[step].map(cell)]));
}

function explanationView({ measure, texts, parts, attention, notes }) {
  const largest = Math.max(...parts.map(({ weight }) => Math.abs(weight)), 1e-9);
  const inText = (name) => parts.filter(({ column }) => column === name);
  const others = parts.filter(({ column }) => !Object.hasOwn(texts, column));
  const weighed = ({ text, weight }) => [text, shaded(element("td", {}, spelled(weight)), weight / largest)];
  return [
    element("h2", {}, `Why: the ${measure}`),
    ...Object.entries(texts).map(([name, text]) => marked(text, inText(name), largest)),
    ...(others.length ? [table(["part", "weight"], others.map(weighed))] : []),
    note(["Blue speaks for it, and orange against.", ...notes].join(" ")),
    ...(attention ? [element("h2", {}, "Where it looked as it wrote"), attentionTable(attention)] : []),
  ];
}
