// Members to tick, and the accuracy of their sum. `scores` are float32, (images, classes), in base64.

import { add, Chart, field, INK, scene, ticks } from "./scene.js";

const percent = (share) => `${(100 * share).toFixed(1)} %`;

export default scene((root, { title, members, labels, ensembles, right, wrong }, change) => {
  const scores = members.map((m) => new Float32Array(Uint8Array.from(atob(m.scores), (c) => c.charCodeAt()).buffer));
  const classes = scores[0].length / labels.length;
  function hits(chosen) {
    const sum = new Float64Array(scores[0].length);
    for (const m of chosen) for (let i = 0; i < sum.length; i++) sum[i] += scores[m][i];
    return labels.map((label, i) => {
      const own = sum.subarray(i * classes, (i + 1) * classes);
      return +(own.indexOf(Math.max(...own)) === label);
    });
  }
  const mean = (list) => list.reduce((sum, value) => sum + value, 0) / list.length;
  const alone = members.map((_, m) => hits([m]));
  const accuracies = alone.map(mean);

  const buttons = add(root, "div", { class: "melu-row" });
  for (const [name, chosen] of ensembles) {
    const ticked = Object.fromEntries(members.map((member) => [member.name, chosen.includes(member.name)]));
    add(buttons, "button", {}, name).onclick = () => change(ticked);
  }
  const list = add(root, "div", { class: "melu-row melu-members" });
  const boxes = members.map(({ name }) => {
    const box = field(list, name, "input", { type: "checkbox" });
    box.onchange = () => change({ [name]: box.checked });
    return box;
  });
  const rows = [...new Set(members.map((member) => member.row))]; // seeds of one activation share a row
  const charts = add(root, "div", { class: "melu-charts" });
  const size = { width: 450, height: Math.max(270, 62 + 14 * rows.length) };
  const left = 15 + 7.5 * Math.min(30, Math.max(...rows.map((row) => row.length)));
  const dots = new Chart(charts, `accuracy (%): ${title}`, { ...size, left });
  const bars = new Chart(charts, "share of ticked members that are right (%)", size);

  return (values) => {
    const chosen = members.map((_, m) => m).filter((m) => values[members[m].name]);
    const together = hits(chosen);
    const [summed, average] = [mean(together), mean(chosen.map((m) => accuracies[m]))];
    const shown = [...accuracies, ...(chosen.length ? [summed] : [])].map((share) => 100 * share);
    const xs = [Math.min(...shown) - 2, Math.min(Math.max(...shown, 100 * Math.max(...accuracies) + 5), 100) + 0.5];
    const ys = [rows.length - 0.5, -0.5];
    const result = chosen.length ? `━ sum ${percent(summed)}   ┅ average ${percent(average)}` : "Tick a member";
    dots.clear(result, xs, ys, ticks(xs), [...rows.entries()]);
    members.forEach(({ name, row, tint }, m) => {
      boxes[m].checked = values[name];
      const dot = dots.dot(100 * accuracies[m], rows.indexOf(row), 5.5, values[name] ? tint : "#dddddd");
      add(dot, "title", {}, `${name}: ${percent(accuracies[m])}`);
      dot.classList.add("melu-member");
      if (!values[name]) dots.area.prepend(dot); // behind the ticked ones
      dot.onclick = () => change({ [name]: !values[name] });
    });
    // Images that all get right are left out: their bar would dwarf the others.
    const votes = labels.map((_, i) => chosen.reduce((sum, m) => sum + alone[m][i], 0));
    const heights = chosen.map((_, count) => 100 * mean(votes.map((n) => n === count)));
    bars.clear("Images that some miss (%); orange: the sum too", [-8, 108], [0, 1.1 * Math.max(1, ...heights)]);
    if (!chosen.length) return;
    dots.line([100 * summed, 100 * summed], ys, { stroke: INK });
    dots.line([100 * average, 100 * average], ys, { stroke: INK, "stroke-width": 1, "stroke-dasharray": 4 });
    const width = bars.x(Math.min(12, 85 / chosen.length)) - bars.x(0);
    for (const [count, all] of heights.entries()) {
      const at = Array(2).fill((100 * count) / chosen.length);
      const won = 100 * mean(votes.map((n, i) => n === count && together[i]));
      bars.line(at, [0, won], { stroke: right, "stroke-width": width });
      bars.line(at, [won, all], { stroke: wrong, "stroke-width": width });
    }
  };
});
