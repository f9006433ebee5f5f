// Plays a deep network's training. Python sends every frame, and each panel's title, limits and ticks.

import { add, Chart, GREY, player, scene, ticks } from "./scene.js";

const SECONDS = 5;
const START = { stroke: GREY, "stroke-width": 1.2, "stroke-dasharray": "5 3" };

export default scene((root, { about, result, epochs, frames, losses, edges, axes, colour }, change) => {
  add(root, "div", { class: "melu-row melu-about" }, about);
  const showEpoch = player(root, epochs, SECONDS, change);
  const [upper, lower] = [0, 1].map(() => add(root, "div", { class: "melu-charts" }));
  const ofLayers = ["signal", "gradient", "dead"];
  const charts = ofLayers.map(() => new Chart(upper, "layer (dashed: at the start)", { height: 200, left: 54 }));
  const shape = new Chart(lower, "input (grey: where they fall)", { width: 450, height: 170, left: 54 });
  const curve = new Chart(lower, "epoch", { width: 450, height: 170, left: 54 });

  const layers = frames[0].dead.map((_, i) => i + 1);
  const layerTicks = layers.filter((_, i) => i % (Math.floor(layers.length / 7) + 1) === 0).map((n) => [n, n]);
  const clear = (chart, { title, limits, ticks: yticks }, xs, xticks = ticks(xs)) =>
    chart.clear(title, xs, limits, xticks, yticks);

  return (values) => {
    const now = frames.findLast((frame) => frame.epoch <= values.epoch);
    showEpoch(values.epoch, `Epoch ${now.epoch}. ${result}`);
    ofLayers.forEach((name, panel) => {
      const chart = charts[panel];
      clear(chart, axes[name], [0.5, layers.length + 0.5], layerTicks);
      chart.line(layers, frames[0][name], START);
      chart.line(layers, now[name], { stroke: colour, class: `melu-${name}` });
      for (const layer of layers) chart.dot(layer, now[name][layer - 1], 3, colour);
    });
    clear(shape, axes.slopes, [edges[0], edges.at(-1)]);
    const twice = (list) => list.flatMap((each) => [each, each]);
    shape.line(twice(edges), [0, ...twice(now.inputs), 0], { fill: "#dddddd" });
    shape.line(edges, now.slopes, { stroke: colour });
    clear(curve, axes.losses, [0, epochs]);
    const steps = [...losses.keys()];
    curve.line(steps, losses, { stroke: colour, "stroke-width": 0.8, opacity: 0.4 });
    curve.line(steps.slice(0, now.epoch + 1), losses, { stroke: colour });
    curve.dot(now.epoch, losses[now.epoch], 4, colour);
  };
});
