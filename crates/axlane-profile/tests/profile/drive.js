// Uses the page as a reader would, and leaves what it saw in an `output` element.
{
  const all = (selector) => [...document.querySelectorAll(selector)];
  const press = (text) => all("button").find((button) => button.textContent === text).click();
  const name = (cell) => [...cell.querySelectorAll(":scope > .part")].map((part) => part.textContent).join("");
  const names = (rows = "#rows tr") => all(`${rows} td:nth-child(2)`).map(name);
  const point = (target, type, clientX) => target?.dispatchEvent(new PointerEvent(type, { bubbles: true, clientX }));
  const broken = () => all("svg *").filter((node) => /NaN|Infinity|undefined/.test(node.outerHTML)).map((node) => node.outerHTML);
  const seen = { errors: broken(), heading: all("h1")[0].textContent, atFirst: names() };
  addEventListener("error", (event) => seen.errors.push(event.message));

  const marks = { timeline: "#timeline .step", roofline: "#roofline .step", memory: "#memory .area", fallbacks: "#timeline .fallback" };
  seen.marks = Object.fromEntries(Object.entries(marks).map(([name, selector]) => [name, all(selector).length]));
  for (const [name, button] of [["byTimeRising", "Time"], ["byName", "Name"], ["byLimit", "Of limit"], ["byLimitRising", "Of limit"], ["operators", "operator"]]) {
    press(button);
    seen[name] = names();
  }
  Object.assign(all("#filter")[0], { value: "WINOGRAD" }).dispatchEvent(new Event("input"));
  seen.filtered = names();

  const second = all("#timeline .step")[1], box = second?.getBoundingClientRect();
  point(second, "pointermove", 0);
  seen.tip = all("#tip")[0].textContent;
  point(second, "click", 0);
  seen.found = names(".found");
  point(second, "pointerdown", box?.left + 5);
  point(second, "pointerup", box?.right - 5);
  seen.stepsWhenZoomed = [all(marks.timeline).length];
  seen.errors.push(...broken());
  press("Show the whole run");
  seen.stepsWhenZoomed.push(all(marks.timeline).length);
  seen.images = all("img").length;

  const plain = JSON.stringify(seen).replace(/[<>&\u00a0]/g, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
  document.body.appendChild(document.createElement("output")).textContent = plain;
}
