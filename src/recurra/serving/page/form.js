// A form for whatever the model reads, and the requests that it sends.
"use strict";

const PAUSE_MILLISECONDS = 250;
const byId = (id) => document.getElementById(id);
let current = new AbortController();

async function post(route, body) {
  const response = await fetch(route, { method: "POST", body: JSON.stringify(body), signal: current.signal });
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

// Runs `work` in place of whatever is still under way, so that an old answer never follows a newer text.
async function attempt(work) {
  current.abort();
  current = new AbortController();
  byId("problem").textContent = byId("written").textContent = "";
  try {
    await work();
  } catch (error) {
    if (error.name === "AbortError") return;
    clear();
    byId("problem").textContent = error.message;
  }
}

function clear() {
  byId("answer").replaceChildren();
  byId("explanation").replaceChildren();
}

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

// Adds a control, and returns the function that reads it.
function field(title, control, read) {
  byId("fields").append(element("label", {}, element("span", {}, title), control));
  return () => read(control);
}

function inputField(name, kind, isList) {
  if (isList) {
    const steps = (control) => control.value.match(/[^\s,]+/g) ?? [];
    return field(`${name}: a value for each step, between spaces or commas`, element("input", {}), steps);
  }
  if (kind === "image" || kind === "audio") {
    const control = element("input", { type: "file", accept: `${kind}/*` });
    return field(name, control, ({ files }) => (files.length ? dataUrl(files[0]) : null));
  }
  const control = kind === "text" ? element("textarea", { rows: 2, dir: "auto" }) : element("input", {});
  control.onkeydown = (event) => {
    // While Hangul is being composed, Enter only ends the syllable.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    control.form.requestSubmit();
  };
  return field(kind === "text" ? name : `${name} (${kind})`, control, ({ value }) => value);
}

function rowForm(model) {
  const readers = Object.entries(model.inputs).map(([name, kind]) => {
    const read = inputField(name, kind, model.lists.includes(name));
    return async () => [name, await read()];
  });
  return async () => [Object.fromEntries(await Promise.all(readers.map((read) => read())))];
}

function pastedRows(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  if (lines.length < 2) throw new Error("Give a line of column names, and then a line for each step.");
  const between = lines[0].includes("\t") ? "\t" : /,(?=(?:[^"]*"[^"]*")*[^"]*$)/;
  const unquoted = (cell) => cell.replace(/^"(.*)"$/, (_, inner) => inner.replaceAll('""', '"'));
  const [names, ...rows] = lines.map((line) => line.split(between).map(unquoted));
  return rows.map((cells, number) => {
    if (cells.length !== names.length) {
      throw new Error(`Row ${number + 1} has ${cells.length} cells, and there are ${names.length} column names.`);
    }
    return Object.fromEntries(names.map((name, place) => [name, cells[place]]));
  });
}

function tableForm(model) {
  const control = element("textarea", { rows: 10, wrap: "off", value: `${Object.keys(model.example[0]).join(",")}\n` });
  return field("A row for each step, as CSV or pasted from a spreadsheet", control, ({ value }) => pastedRows(value));
}

async function predict(model, read) {
  const inputs = await read();
  const everyClass = !model.steps && model.task !== "tag" && Object.values(model.targets).some((kind) => /label/.test(kind));
  const answer = await (await post("predict", { inputs, ...(everyClass && { all_probs: true }) })).json();
  clear();
  byId("answer").append(...answerView(model, answer, (question) => attempt(() => explain(inputs, [question]))));
  if (model.explains) await explain(inputs, Object.keys(model.targets).map((target) => ({ target })));
}

async function explain(inputs, questions) {
  const shown = [];
  for (const question of questions) {
    try {
      shown.push(...explanationView(await (await post("explain", { inputs, ...question })).json()));
    } catch (error) {
      if (error.name === "AbortError") throw error;
      shown.push(note(error.message)); // the answer stands without it
    }
  }
  byId("explanation").replaceChildren(...shown);
}

async function generate(read) {
  const [prompt] = Object.values((await read())[0]);
  const reader = (await post("generate", { prompt })).body.pipeThrough(new TextDecoderStream()).getReader();
  byId("written").append(element("b", {}, prompt));
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) byId("written").append(piece.value);
}

attempt(async () => {
  const model = await (await fetch("model")).json(), form = document.forms[0];
  const read = model.steps ? tableForm(model) : rowForm(model);
  let timer;
  byId("about").textContent = `${model.task} · ${model.network}`;
  form.onsubmit = (event) => {
    event.preventDefault();
    clearTimeout(timer);
    attempt(() => predict(model, read));
  };
  form.oninput = () => {
    clearTimeout(timer);
    if ([...form.elements].every(({ value }) => !value)) attempt(clear);
    else if (!model.steps) timer = setTimeout(() => form.requestSubmit(), PAUSE_MILLISECONDS);
  };
  byId("generate").hidden = model.task !== "language";
  byId("generate").onclick = () => {
    clearTimeout(timer);
    attempt(() => generate(read));
  };
  form.elements[0].focus();
});
