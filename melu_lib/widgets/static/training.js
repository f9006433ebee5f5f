// Plays a training run. Python sends every frame: the outline of one class, and each unit's activation.

import { add, Chart, DOTTED, INK, player, scene } from "./scene.js";

const SECONDS = 8;

export default scene((root, { frames, points, extent, x, relu, ylim, losses, tints, classes, colour }, change) => {
  const last = losses.length - 1;
  const showEpoch = player(root, last, SECONDS, change);
  const charts = add(root, "div", { class: "melu-charts" });
  const plane = new Chart(charts, "", { left: 12 });
  const shapes = new Chart(charts, "input, bold where points fall");
  const curve = new Chart(charts, "epoch");

  const sides = [-extent, extent];
  plane.clear("Boundary on simulated points", sides, sides, [], []);
  add(plane.area, "rect", { width: plane.width, height: plane.height, fill: "#cfe4f0" });
  const region = add(plane.area, "g");
  for (const [px, py, label] of points) {
    const marker = label ? "m0 -3l3 5h-6z" : "m-2 0a2 2 0 1 0 0 -0.01";
    add(plane.area, "path", { d: `M${plane.x(px)} ${plane.y(py)}${marker}`, fill: classes[label] });
  }
  plane.area = region; // the points stay, above what each frame draws

  return (values) => {
    const frame = frames.findLast((each) => each.epoch <= values.epoch);
    const right = (100 * frame.accuracy).toFixed(1);
    showEpoch(values.epoch, `Toy problem, epoch ${frame.epoch}: ${right} % of new points are right`);
    region.replaceChildren();
    plane.path(frame.outline, { stroke: INK, "stroke-width": 1.5, fill: "#fbeed1", "fill-rule": "evenodd" });
    shapes.clear("Each unit's activation", [x[0], x.at(-1)], ylim);
    shapes.line(x, relu, DOTTED);
    frame.units.forEach(([low, high, y], unit) => {
      const stroke = tints[unit % tints.length];
      const seen = (_, i) => low <= x[i] && x[i] <= high;
      shapes.line(x, y, { stroke, "stroke-width": 0.8, opacity: 0.4 });
      if (x.some(seen)) shapes.line(x.filter(seen), y.filter(seen), { stroke });
    });
    const epochs = [...losses.keys()];
    curve.clear("Training loss", [0, last], [0, 0.9]);
    curve.line(epochs, losses, { stroke: colour, "stroke-width": 0.8, opacity: 0.4 });
    curve.line(epochs.slice(0, frame.epoch + 1), losses, { stroke: colour });
    curve.dot(frame.epoch, losses[frame.epoch], 4, colour);
  };
});
