// What the explorers share: elements, charts, and the link with Python's controls.

export const GREY = "#777777";
export const INK = "#222222";
export const DOTTED = { stroke: GREY, "stroke-width": 1.2, "stroke-dasharray": "2 3" };

/** Adds an element to `parent`. Text is never read as markup. */
export function add(parent, tag, attributes = {}, text = "") {
  const drawn = tag === "svg" || parent instanceof SVGElement;
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

/** A control inside its label. */
export function field(parent, label, tag, attributes) {
  return add(add(parent, "label", {}, label), tag, { "aria-label": label, ...attributes });
}

/** [place, label] at round numbers, six or so. Labels are in units of `scale`. */
export function ticks([low, high], scale = 1) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => (high - low) / size <= 6);
  const first = Math.ceil(low / step);
  const places = Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
  return places.map((place) => [place, +(place * scale).toPrecision(4)]);
}

/** One panel. Each frame calls `clear` with the axes, and then draws in their coordinates. */
export class Chart {
  constructor(parent, xlabel, { width = 300, height = 270, left = 40 } = {}) {
    Object.assign(this, { xlabel, width, height, left, right: width - 12, top: 24, bottom: height - 38 });
    this.box = add(parent, "div", { class: "melu-chart" });
    this.svg = add(this.box, "svg", { viewBox: `0 0 ${width} ${height}`, role: "img" });
  }

  clear(title, xs, ys, xticks = ticks(xs), yticks = ticks(ys)) {
    const { svg, left, right, top, bottom } = this;
    this.x = (x) => left + ((x - xs[0]) / (xs[1] - xs[0])) * (right - left);
    this.y = (y) => bottom - ((y - ys[0]) / (ys[1] - ys[0])) * (bottom - top);
    this.unitsPerPixel = () => ((ys[1] - ys[0]) / (bottom - top)) * (this.height / svg.clientHeight);
    svg.replaceChildren();
    svg.setAttribute("aria-label", title);
    add(svg, "text", { x: left, y: 15, class: "melu-title" }, title);
    add(svg, "text", { x: (left + right) / 2, y: bottom + 32, "text-anchor": "middle" }, this.xlabel);
    for (const [x, label] of xticks) {
      add(svg, "path", { d: `M${this.x(x)} ${top}V${bottom}`, stroke: "#eeeeee" });
      add(svg, "text", { x: this.x(x), y: bottom + 15, "text-anchor": "middle" }, label);
    }
    for (const [y, label] of yticks) {
      add(svg, "path", { d: `M${left} ${this.y(y)}H${right}`, stroke: "#eeeeee" });
      add(svg, "text", { x: left - 5, y: this.y(y) + 4, "text-anchor": "end" }, label);
    }
    add(svg, "path", { d: `M${left} ${top}V${bottom}H${right}`, stroke: GREY, fill: "none" });
    const area = { x: left, y: top, width: right - left, height: bottom - top };
    this.area = add(svg, "svg", { ...area, viewBox: Object.values(area).join(" ") }); // clips what it holds
  }

  /** Each of `lines` is [xs, ys]. */
  path(lines, style) {
    const d = lines.map(([xs, ys]) => `M${xs.map((x, i) => `${this.x(x)} ${this.y(ys[i])}`).join("L")}`);
    return add(this.area, "path", { d: d.join(""), fill: "none", "stroke-width": 2, ...style });
  }

  line(xs, ys, style) {
    return this.path([[xs, ys]], style);
  }

  dot(x, y, r, fill) {
    return add(this.area, "circle", { cx: this.x(x), cy: this.y(y), r, fill });
  }
}

/** A button and a slider that play the epochs from 0 to `last`. Returns the function that shows one, with a text. */
export function player(root, last, seconds, change) {
  const bar = add(root, "div", { class: "melu-row" });
  const button = add(bar, "button", {}, "Play");
  const epoch = field(bar, "epoch", "input", { type: "range", min: 0, max: last });
  const score = add(bar, "output", { class: "melu-score", "aria-live": "off" });
  let request = 0;
  function stop() {
    cancelAnimationFrame(request);
    request = 0;
    button.textContent = "Play";
  }
  function pause() {
    stop();
    change({});
  }
  button.onclick = () => {
    if (request) return pause();
    button.textContent = "Pause";
    const [from, began] = [+epoch.value % last, performance.now()];
    const step = () => {
      if (!root.isConnected) return stop();
      const reached = Math.min(Math.round(from + (last * (performance.now() - began)) / 1000 / seconds), last);
      change({ epoch: reached }, false);
      if (reached === last) return pause();
      request = requestAnimationFrame(step);
    };
    step();
  };
  epoch.oninput = () => {
    stop();
    change({ epoch: +epoch.value }, false);
  };
  epoch.onchange = pause;
  return (reached, text) => {
    epoch.value = reached;
    score.value = text;
  };
}

/** Stands in for a scene whose data Python is still making. */
function wait(root) {
  add(root, "div", { class: "melu-wait", role: "status" }, "Working…");
  return () => {};
}

/**
 * An anywidget from `build(root, data, change)`, which returns the function that paints a set of values.
 * `change(update, false)` only paints: Python hears of a drag or a film when it ends.
 */
export function scene(build) {
  function render({ model, el }) {
    let values;
    let paint;
    function change(update, final = true) {
      values = { ...values, ...update };
      paint(values);
      if (!final) return;
      model.set("values", values);
      // Not `save_changes`: while the kernel is busy it holds changes back, and a cell can overtake them.
      model.send(values);
    }
    function follow() {
      values = model.get("values");
      paint(values);
    }
    function start() {
      el.replaceChildren();
      const root = add(el, "div", { class: "melu-scene" });
      // Keys work the controls, not the notebook, apart from such shortcuts as Ctrl+S and Shift+Enter.
      root.onkeydown = (event) => {
        if (!event.ctrlKey && !event.metaKey && !event.shiftKey) event.stopPropagation();
      };
      const data = model.get("data");
      paint = Object.keys(data).length ? build(root, data, change) : wait(root);
      follow();
    }
    model.on("change:values", follow);
    model.on("change:data", start);
    start();
  }
  return { render };
}
