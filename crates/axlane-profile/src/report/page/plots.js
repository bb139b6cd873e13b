// The timeline, memory and roofline plots, drawn at the size of their boxes.

const WHOLE_RUN = [0, profile.run || 1];
const LANE = 22, AXIS = 24, RIGHT = 28;
let shown = WHOLE_RUN;

const linear = ([low, high], [from, to]) => (value) => from + ((value - low) / (high - low)) * (to - from);
const logarithmic = (domain, range) => (value) => linear(domain.map(Math.log), range)(Math.log(value));
const label = (x, y, anchor, text, more = {}) => svg("text", { x, y, "text-anchor": anchor, ...more }, text);
const gridLine = (x1, y1, x2, y2) => svg("line", { class: "grid", x1, y1, x2, y2 });
const extreme = (pick, values) => values.reduce((a, b) => pick(a, b));

// Round whole values in a range, at most about `wanted` of them.
function ticks([low, high], wanted) {
  const rough = Math.max(1, (high - low) / Math.max(1, wanted));
  const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough))).find((step) => step >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

// Labels in one unit, with as many digits as it takes to tell them apart.
function tickLabels(values, units) {
  const unit = Math.min(units.length - 1, Math.floor(Math.log10(values.at(-1) || 1) / 3));
  return values.map((value) => [value, `${Number((value / 1000 ** unit).toPrecision(12))} ${units[unit]}`]);
}

function clearPlot(id, height) {
  const plot = byId(id);
  plot.replaceChildren();
  plot.setAttribute("height", height);
  return [plot, plot.getBoundingClientRect().width];
}

function stepMark(tag, at, attributes) {
  const { fallback, lane } = profile.steps[at];
  return svg(tag, { class: fallback ? "step fallback" : "step", "data-step": at, fill: lanes[lane].colour, ...attributes });
}

const timeRange = (width) => [Math.min(140, width / 4), Math.max(width - RIGHT, width / 2)];

// Draws the time axis, and returns a scale that stops at its ends.
function timeAxis(plot, width, bottom) {
  const x = linear(shown, timeRange(width));
  for (const [tick, text] of tickLabels(ticks(shown, width / 110), ["ns", "µs", "ms", "s"])) {
    plot.append(gridLine(x(tick), 0, x(tick), bottom), label(x(tick), bottom + 15, "middle", text));
  }
  return (value) => x(Math.min(Math.max(value, shown[0]), shown[1]));
}

function drawTimeline() {
  const bottom = lanes.length * LANE;
  const [plot, width] = clearPlot("timeline", bottom + AXIS);
  const x = timeAxis(plot, width, bottom), room = Math.floor(x(0) / 7.5);
  lanes.forEach(({ name }, at) => {
    const letters = [...name], short = letters.length > room ? `${letters.slice(0, room - 1).join("")}…` : name;
    plot.append(label(x(0) - 8, at * LANE + 15, "end", short));
  });
  profile.steps.forEach(({ start, time, lane }, at) => {
    if (start > shown[1] || start + time < shown[0]) return;
    // A pixel's gap tells neighbours apart, and the shortest steps stay visible.
    const width = Math.max(1.5, x(start + time) - x(start) - 1);
    plot.append(stepMark("rect", at, { x: x(start), y: lane * LANE + 3, width, height: LANE - 6, rx: 1.5 }));
  });
}

function drawMemory() {
  const bottom = 110, range = [0, profile.arena * 1.1 || 1];
  const [plot, width] = clearPlot("memory", bottom + AXIS);
  const x = timeAxis(plot, width, bottom), y = linear(range, [bottom, 8]);
  for (const [tick, text] of tickLabels(ticks(range, 4), ["B", "kB", "MB", "GB", "TB"])) {
    plot.append(gridLine(x(0), y(tick), x(Infinity), y(tick)), label(x(0) - 8, y(tick) + 4, "end", text));
  }
  const stairs = profile.steps.map((step) => `H${x(step.start)}V${y(step.live)}`).join("");
  plot.append(svg("path", { class: "area", d: `M${x(0)},${bottom}${stairs}H${x(Infinity)}V${bottom}Z` }));
}

function drawRoofline() {
  const height = 300, left = 52, bottom = height - 38;
  const [plot, width] = clearPlot("roofline", height), right = width - 14;
  const { gflops, gbytes } = profile.limits, ridge = gflops / gbytes;
  const dots = profile.steps
    .map((step, at) => ({ at, time: step.time, intensity: step.flops / step.bytes, rate: step.gflops }))
    .filter((dot) => dot.rate !== null && Number.isFinite(dot.intensity))
    .sort((a, b) => b.time - a.time);
  const intensities = [ridge / 8, ridge * 4, ...dots.map((dot) => dot.intensity)];
  const xs = [extreme(Math.min, intensities) / 2, extreme(Math.max, intensities) * 2];
  const rates = [xs[0] * gbytes * 1.5, gflops, ...dots.map((dot) => dot.rate)];
  const ys = [extreme(Math.min, rates) / 1.5, extreme(Math.max, rates) * 2.5];
  const x = logarithmic(xs, [left, right]), y = logarithmic(ys, [bottom, 6]);

  const decades = (range) => {
    const [low, high] = range.map(Math.log10);
    return ticks([low + 100, high + 100], 8).map((power) => Number(`1e${power - 100}`));
  };
  for (const tick of decades(xs)) plot.append(gridLine(x(tick), 6, x(tick), bottom), label(x(tick), bottom + 15, "middle", tick));
  for (const tick of decades(ys)) plot.append(gridLine(left, y(tick), right, y(tick)), label(left - 6, y(tick) + 4, "end", tick));
  const foot = y(xs[0] * gbytes), slope = (Math.atan2(y(gflops) - foot, x(ridge) - left) * 180) / Math.PI;
  plot.append(
    svg("path", { class: "roof", d: `M${left},${foot}L${x(ridge)},${y(gflops)}H${right}` }),
    label((left + right) / 2, height - 4, "middle", "FLOPs per byte"),
    label(-bottom / 2, 11, "middle", "GFLOP/s", { transform: "rotate(-90)" }),
  );
  for (const { at, time, intensity, rate } of dots) {
    plot.append(stepMark("circle", at, { cx: x(intensity), cy: y(rate), r: 3 + 8 * Math.sqrt(time / dots[0].time) }));
  }
  plot.append(
    label(x(ridge), y(gflops) - 7, "middle", `${number(gflops)} GFLOP/s`),
    label(left + 10, foot - 7, "start", `${number(gbytes)} GB/s`, { transform: `rotate(${slope} ${left} ${foot})` }),
  );
}

function zoom(range) {
  shown = range;
  byId("unzoom").hidden = range === WHOLE_RUN;
  drawTimeline();
  drawMemory();
}

function zoomByDragging(plot) {
  plot.onpointerdown = (down) => {
    if (down.button !== 0) return;
    const box = plot.getBoundingClientRect(), [left, right] = timeRange(box.width);
    const ends = (event) => [down, event].map(({ clientX }) => Math.min(Math.max(clientX - box.left, left), right)).sort((a, b) => a - b);
    const band = svg("rect", { class: "selection", height: box.height }), drag = new AbortController();
    const on = (type, listener) => addEventListener(type, listener, { signal: drag.signal });
    const stop = () => (drag.abort(), band.remove());
    plot.prepend(band);
    on("pointermove", (event) => {
      const [from, to] = ends(event);
      fill(band, { x: from, width: to - from }, []);
    });
    on("pointercancel", stop);
    on("pointerup", (event) => {
      stop();
      const [from, to] = ends(event), [start, end] = [from, to].map(linear([left, right], shown));
      if (to - from > 4 && end - start >= 10) zoom([start, end]);
    });
  };
}

function showTip({ target, clientX, clientY }) {
  const step = profile.steps[target.dataset?.step], tip = byId("tip");
  tip.hidden = !step;
  if (!step) return;
  const lines = [
    step.fused.length > 0 && `fused with ${step.fused.join(", ")}`,
    `${step.operator} on ${step.kernel}`,
    step.shapes,
    `${time(step.time)}, ${percent(ofRun(step))} of the run`,
    step.share !== null && `${percent(step.share)} of the ${step.bound} limit`,
    `${count(step.flops)} FLOPs, ${bytes(step.bytes)} moved, ${bytes(step.live)} in use`,
  ];
  tip.replaceChildren(html("b", {}, step.name), ...lines.filter(Boolean).map((line) => html("p", {}, line)));
  tip.style.left = 0;
  const beside = (at, size, room) => `${Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14)}px`;
  tip.style.top = beside(clientY, tip.offsetHeight, innerHeight);
  tip.style.left = beside(clientX, tip.offsetWidth, innerWidth);
}

function drawPlots() {
  drawRoofline();
  zoom(shown);
}

zoomByDragging(byId("timeline"));
zoomByDragging(byId("memory"));
byId("unzoom").onclick = () => zoom(WHOLE_RUN);
addEventListener("pointermove", showTip);
addEventListener("resize", drawPlots);

