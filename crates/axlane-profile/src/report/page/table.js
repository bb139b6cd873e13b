// The table: grouped, filtered and sorted.

const view = { by: "node", column: "Time", descending: true };
const stepsOf = (row) => row.steps.map((at) => profile.steps[at]);
const distinct = (row, field) => [...new Set(stepsOf(row).flatMap((step) => step[field]))].filter(Boolean);
const meter = (share) => html("div", { class: "meter", style: `--share: ${Math.min(1, share) * 100}%` });
const shareCell = (share) => [percent(share), meter(share ?? 0)];

// A line may break after a separator, and within a word only if that is wider than its column.
const breakable = (text) => text.split(/(?<=[/.]|::)/).map((part) => html("span", { class: "part" }, part));

function nameCell(row) {
  const fused = view.by === "node" ? distinct(row, "fused") : [];
  const list = html("details", {}, html("summary", {}, `+ ${fused.length} fused`), ...fused.map((node) => html("small", {}, ...breakable(node))));
  list.open = fused.some((node) => byId("filter").value && node.toLowerCase().includes(byId("filter").value.toLowerCase()));
  return [view.by === "layer" ? "" : swatch(lanes[stepsOf(row)[0].lane]), ...breakable(row.name), fused.length ? list : ""];
}

function kernelCell(row) {
  const kernels = new Map(stepsOf(row).map((step) => [step.kernel, step.fallback]));
  const shapes = view.by === "node" ? distinct(row, "shapes").slice(0, 3).map((text) => html("small", {}, text)) : [];
  return [...[...kernels].map(([name, fallback]) => html("div", fallback ? { class: "fallback" } : {}, ...breakable(name))), ...shapes];
}

// `value` is what a column sorts by, and `show` gives the cell's content.
const COLUMNS = [
  { title: "#", hint: "The order of running", value: (row) => row.steps[0], rising: true },
  { title: "Name", kind: "text wide", value: (row) => row.name, show: (_, row) => nameCell(row) },
  { title: "Operator", kind: "text", only: ["node"], value: (row) => distinct(row, "operator").join(", ") },
  { title: "Kernel", kind: "text wide", only: ["node", "operator"], value: (row) => distinct(row, "kernel").join(), show: (_, row) => kernelCell(row) },
  { title: "Steps", only: ["operator", "layer"], value: (row) => row.steps.length },
  { title: "Time", value: (row) => row.time, show: time },
  { title: "Of run", value: ofRun, show: shareCell },
  { title: "FLOPs", value: (row) => row.flops, show: count },
  { title: "Bytes", hint: "Bytes read and written", value: (row) => row.bytes, show: bytes },
  { title: "GFLOP/s", value: (row) => row.gflops, show: number },
  { title: "Of limit", hint: "The share of whichever limit binds", value: (row) => row.share, show: shareCell },
  { title: "Bound", kind: "text", value: (row) => row.bound, show: orAbsent(String) },
  { title: "Could win", hint: "The time saved by reaching the limit", value: (row) => row.headroom, show: time },
];

const collator = new Intl.Collator("en", { numeric: true });

// Rows without a value come last in either direction.
function compare(a, b) {
  if (a === null || b === null) return (a === null) - (b === null);
  return (view.descending ? -1 : 1) * (typeof a === "string" ? collator.compare(a, b) : a - b);
}

function heading({ title, hint, kind, rising }) {
  const sorted = title === view.column, button = html("button", hint ? { title: hint } : {}, title);
  button.onclick = () => {
    Object.assign(view, { column: title, descending: sorted ? !view.descending : !(kind || rising) });
    drawTable();
    byId("headings").querySelector("[aria-sort] button").focus({ preventScroll: true });
  };
  const order = sorted ? { "aria-sort": view.descending ? "descending" : "ascending" } : {};
  return html("th", { class: kind ?? "", scope: "col", ...order }, button);
}

// Returns the row that holds the step `found`, if one is given.
function drawTable(found) {
  const columns = COLUMNS.filter(({ only }) => !only || only.includes(view.by));
  if (!columns.some(({ title }) => title === view.column)) Object.assign(view, { column: "Time", descending: true });
  const { value } = columns.find(({ title }) => title === view.column), wanted = byId("filter").value.toLowerCase();
  const words = (row) => [row.name, ...["fused", "operator", "kernel"].flatMap((field) => distinct(row, field))];
  const rows = profile.groups[view.by].filter((row) => words(row).join("\n").toLowerCase().includes(wanted));
  rows.sort((a, b) => compare(value(a), value(b)));

  byId("headings").replaceChildren(...columns.map(heading));
  byId("rows").replaceChildren();
  for (const row of rows) {
    const cells = columns.map(({ kind, value, show = String }) => html("td", { class: kind ?? "" }, ...[show(value(row), row)].flat()));
    byId("rows").append(html("tr", row.steps.includes(found) ? { class: "found" } : {}, ...cells));
  }
  for (const button of byId("grouping").children) button.setAttribute("aria-pressed", button.textContent === view.by);
  return byId("rows").querySelector(".found");
}

for (const by of ["node", "operator", "layer"]) {
  const button = byId("grouping").appendChild(html("button", {}, by));
  button.onclick = () => {
    view.by = by;
    drawTable();
  };
}
byId("filter").oninput = () => drawTable();
addEventListener("click", ({ target }) => {
  if (!target.dataset?.step) return;
  view.by = "node";
  byId("filter").value = "";
  drawTable(Number(target.dataset.step)).scrollIntoView({ block: "center" });
});

// The table comes first, because its height decides whether a scroll bar narrows the plots.
drawTable();
drawPlots();
