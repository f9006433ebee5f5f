// A MeLU to drag. Python sends, for maxInput 1, ReLU and what each parameter multiplies at the points `x`.

import { add, Chart, DOTTED, field, scene, ticks } from "./scene.js";

const CURVE = [-2.5, 5.5];
const PARTS = [-2.5, 2.5];
const KEYS = { ArrowUp: 0.05, ArrowRight: 0.05, ArrowDown: -0.05, ArrowLeft: -0.05, PageUp: 0.5, PageDown: -0.5 };

const clamp = (value, [low, high]) => Math.min(Math.max(value, low), high);

/** A point that mouse, finger and arrow keys move up and down. Returns the function that places it. */
function handle(chart, range, tint, lift) {
  const node = add(chart.box, "div", { class: "melu-handle", role: "slider", tabindex: 0 });
  node.style.color = tint;
  let height;
  let grip;
  let repeated = false;
  const moveTo = (y, final) => lift(clamp(y, range) - height, final);
  node.onpointerdown = (event) => {
    grip = { height, at: event.clientY };
    node.setPointerCapture(event.pointerId);
  };
  node.onpointermove = (event) => {
    if (grip) moveTo(grip.height + (grip.at - event.clientY) * chart.unitsPerPixel(), false);
  };
  node.onlostpointercapture = () => {
    grip = null;
    lift(0, true);
  };
  node.onkeydown = (event) => {
    if (!(event.key in KEYS)) return;
    event.preventDefault();
    moveTo(height + KEYS[event.key], !event.repeat);
    repeated = event.repeat;
  };
  // A key that is held would send more changes than Python can draw.
  node.onkeyup = node.onblur = () => {
    if (repeated) lift(0, true);
    repeated = false;
  };
  return (shown, label, x, y, scale) => {
    height = y;
    node.hidden = !shown;
    node.title = node.ariaLabel = label;
    [node.ariaValueMin, node.ariaValueNow, node.ariaValueMax] = [range[0], y, range[1]].map((v) => v * scale);
    node.style.left = `${(100 * chart.x(x)) / chart.width}%`;
    node.style.top = `${(100 * chart.y(clamp(y, range))) / chart.height}%`;
  };
}

export default scene((root, { x, relu, parts, scales, limit, colour }, change) => {
  let now;
  const bar = add(root, "div", { class: "melu-row" });
  const k = field(bar, "k", "input", { type: "range", min: 1, max: parts.length });
  const count = add(k.parentNode, "output");
  k.oninput = () => change({ k: +k.value }, false);
  k.onchange = () => change({});
  const maxInput = field(bar, "maxInput", "select");
  for (const scale of scales) add(maxInput, "option", {}, scale);
  maxInput.onchange = () => change({ max_input: +maxInput.value });
  add(bar, "button", {}, "Back to ReLU").onclick = () => set(() => 0, true);
  add(bar, "span", {}, "Drag a dot, or tab to it and use the arrow keys.");

  const charts = add(root, "div", { class: "melu-charts" });
  const [curve, pieces, slopes] = [0, 1, 2].map(() => new Chart(charts, "input x"));
  const numbers = add(root, "div", { class: "melu-row" });

  function set(moved, final) {
    const entries = parts.map((part, j) => [part.name, clamp(moved(now[part.name], j), [-limit, limit])]);
    change(Object.fromEntries(entries), final);
  }
  // `pull` is the change of every parameter that lifts one knot and leaves the others where they are.
  const knots = parts.map(({ pull }) =>
    handle(curve, CURVE, colour, (dy, final) => set((value, j) => value + (j < now.k) * dy * pull[j], final)),
  );
  const peaks = parts.map(({ name, basis, peak, tint }) =>
    handle(pieces, PARTS, tint, (dy, final) => change({ [name]: now[name] + dy / basis[peak] }, final)),
  );
  const boxes = parts.map(({ name }, own) => {
    const box = field(numbers, name, "input", { type: "number", step: 0.05, min: -limit, max: limit });
    box.onchange = () => set((value, j) => (j === own && box.value ? +box.value : value), true);
    return box;
  });

  return (values) => {
    now = values;
    const scale = now.max_input;
    k.value = count.value = now.k;
    maxInput.value = scale;
    root.style.setProperty("--grip", now.k > 8 ? "2.8%" : "5.6%"); // so that no handle covers its neighbour
    const added = parts.map(({ name, basis }, j) => basis.map((height) => (j < now.k) * now[name] * height));
    const y = relu.map((height, i) => added.reduce((sum, part) => sum + part[i], height));
    const derivative = (f) => x.slice(1).flatMap((end, i) => Array(2).fill((f[i + 1] - f[i]) / (end - x[i])));
    const steps = x.slice(1).flatMap((end, i) => [x[i], end]);
    const reach = Math.ceil(Math.max(3, ...derivative(y).map(Math.abs)) + 0.1);

    const xs = [x[0] - 0.25, x.at(-1)];
    curve.clear("MeLU: ReLU plus the parts", xs, CURVE, ticks(xs, scale), ticks(CURVE, scale));
    curve.line(x, relu, DOTTED);
    curve.line(x, y, { stroke: colour, class: "melu-curve" });
    slopes.clear("Derivative", xs, [-reach, reach], ticks(xs, scale));
    slopes.line(steps, derivative(relu), DOTTED);
    slopes.line(steps, derivative(y), { stroke: colour });
    pieces.clear("The parts", xs, PARTS, ticks(xs, scale), ticks(PARTS, scale));
    parts.forEach(({ name, basis, peak, tint }, j) => {
      const shown = j < now.k;
      const under = x.map((_, i) => i).filter((i) => basis[i - 1] || basis[i] || basis[i + 1]);
      const outline = [
        [x[under[0]], ...under.map((i) => x[i])],
        [0, ...under.map((i) => added[j][i])],
      ];
      if (shown) pieces.path([outline], { stroke: tint, fill: tint, "fill-opacity": 0.13 });
      knots[j](shown, `knot at ${x[peak] * scale}`, x[peak], y[peak], scale);
      peaks[j](shown, `peak of ${name}`, x[peak], added[j][peak], scale);
      boxes[j].parentNode.hidden = !shown;
      boxes[j].style.borderColor = tint;
      boxes[j].value = +now[name].toFixed(2);
    });
  };
});
