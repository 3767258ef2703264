// The bench plays two runs side by side. Text from a run reaches the page only as text nodes.
const $ = (selector, within = document) => within.querySelector(selector);
const { designs, pair, cases } = JSON.parse($("#bench-data").textContent);
const lanes = [...document.querySelectorAll(".lane")];
const [casePick, trialPick, position] = [$("#case"), $("#trial"), $("#position")];
const FRAME_MS = 750;
const MOST_TAGS = 6;
const MOST_SLOTS = 24;
let runs = []; // of the case on the bench, by design and then by trial
let timer = 0;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

const count = (number) => number.toLocaleString("en-US");
const sum = (frames, name) => frames.reduce((total, frame) => total + frame[name], 0);

function dollars(amount) {
  if (amount === null) return "unknown";
  const places = amount ? Math.max(2, 1 - Math.floor(Math.log10(amount))) : 2;
  return `$${amount.toFixed(places)}`;
}

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Drawing one lane

function drawTotals(lane, run, shown, ended) {
  const calls = shown.filter((frame) => frame.kind === "model");
  const running = [calls.length, sum(calls, "sent"), sum(calls, "written")];
  const totals = (ended && run.totals) || running;
  [".calls", ".sent", ".written"].forEach((name, n) => ($(name, lane).textContent = count(totals[n])));
  const fees = calls.some((call) => call.cost === null) ? null : sum(calls, "cost");
  $(".fees", lane).textContent = dollars(ended ? run.fees : fees);
}

function drawStations(lane, run, shown) {
  const row = $(".stations", lane);
  const ahead = new Set(run.frames.slice(shown.length).map((frame) => frame.station));
  const reached = new Set(shown.map((frame) => frame.station));
  const stations = run.stations.map(({ place, name, by, output, broke }) => {
    const left = !ahead.has(place);
    const state = `${by} ${reached.has(place) ? "reached" : ""} ${left && broke ? "broke" : ""}`;
    const made = element("li", state, element("b", "", name), element("code", "", left && output));
    made.title = name;
    return made;
  });
  row.hidden = !stations.length;
  row.replaceChildren(...stations);
  const here = stations[shown.at(-1)?.station];
  row.scrollLeft = here ? here.offsetLeft + here.offsetWidth - row.clientWidth : 0;
}

// One column for each call, as tall as the transcript that it sent. The pale part was sent before.
function columns(calls, slots, tallest) {
  const made = Array.from({ length: slots }, (_, n) => {
    if (!calls[n]) return element("div", "");
    const { sent } = calls[n];
    const labelled = slots <= 8 || n === calls.length - 1;
    const column = element("div", "made", labelled && element("span", "", count(sent)));
    column.style.height = `${(100 * sent) / tallest}%`;
    column.style.setProperty("--again", `${(100 * (calls[n - 1]?.sent ?? 0)) / (sent || 1)}%`);
    return column;
  });
  const all = element("div", "columns", ...made);
  all.style.setProperty("--slots", slots);
  return all;
}

function drawAgent(lane, run, shown, ended, tallest) {
  const panel = $(".agent", lane);
  const agent = run.agents[shown.findLast((frame) => "agent" in frame)?.agent ?? 0];
  panel.hidden = !agent;
  if (!agent) return panel.replaceChildren();
  const own = (frames, kind) => frames.filter((f) => f.agent === agent.place && f.kind === kind);
  const calls = own(shown, "model");
  const slots = Math.max(own(run.frames, "model").length, Math.min(agent.turns ?? 0, MOST_SLOTS));
  const used = own(shown, "tool").filter((frame) => frame.by === "model" || !frame.inside);
  const tools = agent.tools.map((name) => {
    const times = used.filter((frame) => frame.name === name);
    const state = !ended && times.includes(shown.at(-1)) ? "used lit" : times.length ? "used" : "";
    return element("li", state, name, times.length && ` ×${times.length}`);
  });
  const budget = element("b", "budget", `${calls.length}${agent.turns ? ` of ${agent.turns}` : ""} calls`);
  panel.replaceChildren(
    element("div", "", element("small", "", budget, " · tokens in each transcript"), columns(calls, slots, tallest)),
    element("div", "", element("small", "", `${agent.name}'s tools`), element("ul", "tools", ...tools)),
  );
}

function entry(frame) {
  const call = frame.by === "model" ? "takes a turn" : "asks the model";
  const titles = { model: call, check: `check ${frame.name}`, note: `${frame.name} message` };
  const aside = frame.kind === "model"
    ? `${count(frame.sent)} sent, ${count(frame.written)} written`
    : frame.inside && `inside ${frame.inside}`;
  const head = element(
    "header", "",
    element("span", `by ${frame.by}`, frame.by),
    element("b", "", titles[frame.kind] ?? frame.name),
    frame.input && element("code", "", frame.input),
    aside && element("small", "", aside),
  );
  const lines = [frame.gate, frame.output, frame.asks && `asks for ${frame.asks}`];
  return element(
    "li", `${frame.by} ${frame.inside ? "inside" : ""}`, head,
    ...lines.map((line) => line && element("pre", "", line)),
    frame.error && element("pre", "error", `✗ ${frame.error}`),
  );
}

function drawLane(lane, run, tallest) {
  const ended = position.valueAsNumber > run.frames.length;
  const shown = run.frames.slice(0, position.valueAsNumber);
  drawTotals(lane, run, shown, ended);
  drawStations(lane, run, shown);
  drawAgent(lane, run, shown, ended, tallest);
  const [transcript, badge, lamp] = [".transcript", ".badge", ".lamp"].map((name) => $(name, lane));
  transcript.replaceChildren(...shown.map(entry));
  if (run.status && !run.frames.length) transcript.append(element("small", "", "No step is on record."));
  transcript.scrollTop = transcript.scrollHeight;
  badge.className = `badge ${run.outcome}`;
  const rightly = run.passed && run.outcome === "escalated";
  badge.textContent = rightly ? "escalated, as it should be" : run.outcome;
  badge.hidden = !ended;
  $(".id", lane).textContent = run.id;
  const tone = run.status === "done" ? run.outcome : (run.status ?? "unscored");
  lamp.className = ended ? `lamp lit ${tone}` : "lamp";
  const stop = run.stop + (tone === "wrong" ? ", with a wrong answer" : "");
  const words = ended ? stop : shown.length ? "Running" : "Ready";
  if (lamp.firstChild?.textContent !== words || ended) {
    lamp.replaceChildren(element("b", "", words), element("p", "", ended && run.said));
  }
}

// The two lanes together

function picked() {
  const absent = { stations: [], agents: [], frames: [], stop: "This run is not in the page" };
  return lanes.map((lane) => ({ ...absent, ...runs[$(".design", lane).value][trialPick.value] }));
}

function go(place) {
  const both = picked();
  position.max = Math.max(...both.map((run) => run.frames.length)) + 1;
  position.value = Math.min(place, position.max);
  const tallest = Math.max(1, ...both.flatMap((run) => run.frames.map((frame) => frame.sent ?? 0)));
  lanes.forEach((lane, side) => drawLane(lane, both[side], tallest));
  if (position.value === position.max) pause();
}

function pause() {
  clearInterval(timer);
  timer = 0;
  $("#play").textContent = "Play";
}

function play() {
  if (position.value === position.max) go(0);
  timer = setInterval(() => go(position.valueAsNumber + 1), FRAME_MS);
  $("#play").textContent = "Pause";
}

function seek(place) {
  pause();
  go(place);
}

async function open(index, trial = 0) {
  const chosen = cases[index];
  casePick.value = index;
  const unpacked = await unpack(chosen.runs);
  if (casePick.value !== String(index)) return; // another was picked meanwhile
  runs = unpacked;
  $("#request").textContent = chosen.input;
  $("#expected").textContent = chosen.expected && `Expected: ${chosen.expected}`;
  trialPick.replaceChildren(...runs[0].map((_, n) => new Option(n + 1, n, false, n === trial)));
  seek(Infinity);
}

// Picking a tag, a case and the designs

const tags = [...new Set(cases.flatMap((each) => each.tags))];

function listCases(tag) {
  const options = cases.map((each, n) => (tag === null || each.tags.includes(tag)) && new Option(each.id, n));
  casePick.replaceChildren(...options.filter(Boolean));
  const place = tags.indexOf(tag) + 1;
  $("#tags").querySelectorAll("button").forEach((button, n) => button.setAttribute("aria-pressed", n === place));
  if ($("#tags select")) $("#tags select").value = place;
}

function pickTag(place) {
  listCases(tags[place - 1] ?? null);
  open(casePick.value);
}

function drawTags() {
  const names = ["all cases", ...tags];
  $("#tags").hidden = !tags.length;
  if (tags.length > MOST_TAGS) {
    const list = element("select", "", ...names.map((name, place) => new Option(name, place)));
    list.ariaLabel = "Tag";
    list.onchange = () => pickTag(list.value);
    return $("#tags").append(list);
  }
  names.forEach((name, place) => {
    $("#tags").appendChild(element("button", "", name)).onclick = () => pickTag(place);
  });
}

lanes.forEach((lane, side) => {
  const pick = $(".design", lane);
  pick.append(...designs.map((name, n) => new Option(name, n, false, n === pair[side])));
  pick.onchange = () => seek(Infinity);
});
casePick.onchange = () => open(casePick.value);
trialPick.onchange = () => seek(Infinity);
position.oninput = () => seek(position.valueAsNumber);
$("#play").onclick = () => (timer ? pause() : play());
$("#restart").onclick = () => seek(0);
$("#back").onclick = () => seek(position.valueAsNumber - 1);
$("#step").onclick = () => seek(position.value === position.max ? 1 : position.valueAsNumber + 1);

// The grid is one stop for the Tab key, and the arrow keys move within it.

const grid = $("#grid");
let stop = $("button", grid);
stop.tabIndex = 0;

function moveStop(cell) {
  stop.tabIndex = -1;
  (stop = cell).tabIndex = 0;
}

grid.onclick = async ({ target }) => {
  if (!target.matches("button")) return;
  moveStop(target);
  const design = target.parentElement.cellIndex - 1;
  const picks = lanes.map((lane) => $(".design", lane));
  if (!picks.some((pick) => Number(pick.value) === design)) picks[1].value = design;
  listCases(null);
  await open(target.closest("tr").sectionRowIndex, [...target.parentElement.children].indexOf(target));
  $("#bench").focus({ preventScroll: true });
  $("#bench").scrollIntoView();
};

grid.onkeydown = (event) => {
  const move = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
  if (!move || event.target !== stop) return;
  event.preventDefault();
  const rows = [...grid.querySelectorAll("tbody tr")].filter((row) => row.offsetParent);
  const cells = (row) => [...(row?.querySelectorAll("button") ?? [])];
  const row = stop.closest("tr");
  const next = cells(rows[rows.indexOf(row) + move[0]])[cells(row).indexOf(stop) + move[1]];
  if (next) moveStop(next), next.focus();
};

$("#differing").onchange = () => moveStop($("tr:not(.alike) button", grid) ?? stop);

drawTags();
listCases(null);
open(0);
