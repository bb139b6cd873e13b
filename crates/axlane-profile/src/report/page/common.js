// The data, formatting and the page's header. Strings become text nodes, never markup.

const byId = (id) => document.getElementById(id);
const profile = JSON.parse(byId("data").textContent);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => fill(document.createElementNS(byId("timeline").namespaceURI, tag), attributes, children);

const orAbsent = (format) => (value) => (value === null ? "–" : format(value));
const digits = (value) => value.toFixed(value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);
const scaled = (...units) => (value) => {
  let unit = 0;
  for (; value >= 999.5 && unit + 1 < units.length; unit++) value /= 1000;
  return `${unit ? digits(value) : Math.round(value)} ${units[unit]}`.trim();
};
const number = orAbsent(digits);
const percent = orAbsent((share) => `${(share * 100).toFixed(share < 0.0995 ? 1 : 0)}%`);
const time = scaled("ns", "µs", "ms", "s");
const bytes = scaled("B", "kB", "MB", "GB", "TB");
const count = scaled("", "k", "M", "G", "T");
const ofRun = (row) => row.time / (profile.run || 1);

// The longest operators get a colour and a lane each, and the others share the last.
const COLOURS = ["#3b7dd8", "#e69f00", "#1fa37c", "#b565c9", "#56b4e9", "#a5763f", "#e377a8", "#8a9a2b", "#6b62d6"];
const lanes = profile.groups.operator.slice(0, COLOURS.length).map(({ name }, at) => ({ name, colour: COLOURS[at] }));
if (profile.groups.operator.length > COLOURS.length) lanes.push({ name: "others", colour: "#8b93a1" });
profile.groups.operator.forEach((group, rank) => {
  for (const at of group.steps) profile.steps[at].lane = Math.min(rank, COLOURS.length);
});
const swatch = (lane) => html("span", { class: "swatch", style: `background: ${lane.colour}` });

function drawHeader() {
  const { name, runs, limits, steps } = profile;
  document.title = `${name} · profile`;
  byId("title").textContent = name;
  byId("notes").textContent = profile.notes;
  const figures = [
    ["Typical run", time(profile.run), `${time(runs.min)} to ${time(runs.max)}, n = ${runs.count}`],
    ["GFLOP/s", number(profile.gflops), `${count(profile.flops)} FLOPs, ${bytes(profile.bytes)} moved`],
    ["Share of the limits", percent(profile.share), `${number(limits.gflops)} GFLOP/s, ${number(limits.gbytes)} GB/s`],
    ["Peak memory", bytes(profile.weights + profile.arena), `${bytes(profile.weights)} of weights, ${bytes(profile.arena)} in the arena`],
    ["Steps", steps.length, `${steps.filter((step) => step.fallback).length} on a portable kernel`],
  ];
  for (const [label, value, remark] of figures) {
    byId("figures").append(html("div", {}, html("dt", {}, label), html("dd", {}, html("b", {}, value), html("small", {}, remark))));
  }
  byId("advice").append(...profile.advice.map((advice) => html("li", {}, advice)));
  byId("legend").append(...lanes.map((lane) => html("span", {}, swatch(lane), lane.name)));
}
drawHeader();

