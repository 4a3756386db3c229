// Whatever a user or a model has written goes into the page as text, never as markup.

const element = (id) => document.getElementById(id);
const PAUSE = 300; // milliseconds after the last key, before a translator is asked
const RECORDINGS = [".wav", ".flac", ".mp3", ".ogg"];

let models = [];
let documentFormats = [];
let typing;
let asking = new AbortController();

const chosenModel = () => models.find((model) => model.id === element("model").value);

async function call(path, { body, signal } = {}) {
  const key = element("key").value.trim();
  // A header holds bytes, so a key outside ASCII goes as its UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  const headers = key ? { Authorization: `Bearer ${bytes}` } : {};
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal });
  if (!response.ok) {
    const { error } = await response.json().catch(() => ({ error: response.statusText }));
    throw new Error(error.message ?? error);
  }
  return response;
}

const answerOf = async (path, options) => (await call(path, options)).json();

async function showingErrors(work) {
  element("error").textContent = "";
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") element("error").textContent = error.message;
  }
}

function showOutput(text, { confidence = null, flags = [] } = {}) {
  element("output").textContent = text;
  const badges = flags.map((flag) =>
    Object.assign(document.createElement("span"), { className: "flag", textContent: flag }),
  );
  const expected = confidence === null ? "" : `Confidence ${Math.round(confidence)} of 100`;
  element("review").replaceChildren(expected, ...badges);
}

async function outputFor(model, text, signal) {
  if (model.kind === "translator") {
    const answer = await answerOf("translate", { body: { model: model.id, q: text }, signal });
    return [answer.translatedText, answer];
  }
  if (model.kind === "embeddings") {
    const answer = await answerOf("v1/embeddings", { body: { model: model.id, input: text }, signal });
    return [answer.data[0].embedding.map((value) => value.toFixed(4)).join(", ")];
  }
  const body = { model: model.id, messages: [{ role: "user", content: text }] };
  const [choice] = (await answerOf("v1/chat/completions", { body, signal })).choices;
  return [choice.message.content, choice];
}

async function sendText() {
  clearTimeout(typing);
  asking.abort();
  const { signal } = (asking = new AbortController());
  const model = chosenModel();
  const text = element("source").value;
  element("output").ariaBusy = "true";
  await showingErrors(async () => {
    let shown = [""];
    try {
      if (model && text.trim()) shown = await outputFor(model, text, signal);
    } finally {
      if (!signal.aborted) {
        element("output").ariaBusy = "false";
        showOutput(...shown);
      }
    }
  });
}

async function translateFile(body, name) {
  if (element("marks").checked) body.append("review_below", 0);
  const answer = await answerOf("translate_file", { body });
  // The server names itself as it sees itself, which behind a proxy may be wrong.
  const token = answer.translatedFileUrl.split("/").pop();
  const content = await (await call(`download_file/${token}`)).blob();
  const link = element("download");
  URL.revokeObjectURL(link.href);
  link.href = URL.createObjectURL(content);
  link.download = name.replace(/(\.[^.]*)$/, `.${chosenModel().target ?? "translated"}$1`);
  link.textContent = `Download ${link.download}`;
  link.hidden = false;
  link.focus();
  const reasons = Object.entries(answer.flags).map(([flag, times]) => `${times} × ${flag}`);
  const review = reasons.length ? ` (${reasons.join(", ")})` : "";
  return `${answer.units} translated, ${answer.flagged} to review${review}`;
}

async function sendFile(file) {
  const model = chosenModel();
  if (!file || !model) return;
  const body = new FormData();
  body.append("model", model.id);
  body.append("file", file);
  element("download").hidden = true;
  element("summary").textContent = `Working on ${file.name}…`;
  let summary = "";
  await showingErrors(async () => {
    if (model.kind === "speech") {
      showOutput((await answerOf("v1/audio/transcriptions", { body })).text);
    } else {
      summary = await translateFile(body, file.name);
    }
  });
  element("summary").textContent = summary;
  element("file").value = "";
}

function showModel() {
  const model = chosenModel();
  const formats = { translator: documentFormats, speech: RECORDINGS }[model.kind] ?? [];
  element("send").textContent = model.kind === "translator" ? "Translate" : "Send";
  element("source").closest("section").hidden = model.kind === "speech";
  element("source").lang = model.source ?? "";
  element("output").lang = model.target ?? "";
  element("drop").hidden = !formats.length;
  element("file").accept = formats.join();
  element("formats").textContent = formats.join(" ");
  element("marking").hidden = model.kind !== "translator";
  element("download").hidden = true;
  element("summary").textContent = "";
  showOutput("");
  if (model.kind === "translator") sendText();
}

async function listModels() {
  models = (await answerOf("v1/models")).data;
  const options = models.map(({ id, kind, source, target }) => {
    const what = kind === "translator" && target ? `${source ?? "any"} → ${target}` : kind;
    return new Option(`${id} (${what})`, id);
  });
  element("model").replaceChildren(...options);
  element("key-form").hidden = true;
  element("choice").hidden = false;
  element("source").focus();
  showModel();
}

function on(target, type, handle) {
  target.addEventListener(type, (event) => {
    event.preventDefault();
    handle(event);
  });
}

on(element("key-form"), "submit", () => showingErrors(listModels));
on(element("text-form"), "submit", sendText);
on(element("model"), "change", showModel);
on(element("file"), "change", (event) => sendFile(event.target.files[0]));
on(element("source"), "input", () => {
  clearTimeout(typing);
  if (chosenModel()?.kind === "translator") typing = setTimeout(sendText, PAUSE);
});
element("source").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) sendText();
});
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") sendFile(event.dataTransfer.files[0]);
  });
}

await showingErrors(async () => {
  const settings = await answerOf("frontend/settings");
  documentFormats = settings.supportedFilesFormat;
  element("key-form").hidden = !settings.keyRequired;
  element("choice").hidden = settings.keyRequired;
  if (settings.keyRequired) element("key").focus();
  else await listModels();
});
