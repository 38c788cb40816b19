// Coordinates are percentages of the map, so that points and text keep their size on any screen.
const map = element("points");
const xOf = (i) => 5 + points.x[i] * 0.09;
const yOf = (i) => 95 - points.y[i] * 0.09;
const rowOf = (i) => rows[points.row[i]];

function update(shape, attributes) {
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  return shape;
}
const draw = (tag, attributes) => update(map.appendChild(document.createElementNS(map.namespaceURI, tag)), attributes);

const r = Math.min(5, Math.max(1.5, 110 / Math.sqrt(points.row.length)));
for (const i of points.row.keys()) {
  draw("circle", { cx: `${xOf(i)}%`, cy: `${yOf(i)}%`, r, fill: colours[rowOf(i)[STYLE]] });
}
const labelled = [];
for (const i of points.anchors) {
  const anchor = xOf(i) < 15 ? "start" : xOf(i) > 85 ? "end" : "middle";
  const place = { x: `${xOf(i)}%`, y: `${yOf(i)}%`, dy: -7, "text-anchor": anchor };
  const label = draw("text", place);
  label.textContent = textOf(rowOf(i), STYLE);
  const box = label.getBoundingClientRect();
  const covers = (other) =>
    box.left < other.right && other.left < box.right && box.top < other.bottom && other.top < box.bottom;
  if (labelled.some(covers)) label.remove();
  else labelled.push(box);
}
const ring = draw("circle", { class: "ring", r: 0 });

function point(event) {
  const box = map.getBoundingClientRect();
  const distance = (i) =>
    Math.hypot(
      box.left + (xOf(i) * box.width) / 100 - event.clientX,
      box.top + (yOf(i) * box.height) / 100 - event.clientY,
    );
  const i = [...points.row.keys()].reduce((one, other) => (distance(other) < distance(one) ? other : one));
  if (distance(i) > 20) return;
  const [row, link] = [rowOf(i), document.createElement("a")];
  Object.assign(link, { href: "#table", textContent: `Episode ${row[ID]}` });
  link.dataset.find = `episode=${row[EPISODE]}`;
  const facts = searched.slice(2, 5).map((column) => `, ${headings[column].textContent} ${row[column]}`);
  element("pointed").replaceChildren(link, `: ${names[row[STYLE]]}${facts.join("")}`);
  update(ring, { cx: `${xOf(i)}%`, cy: `${yOf(i)}%`, r: r + 3 });
}

// A click pins the point, so that the pointer can cross other points to reach its link.
let pinned = false;
map.addEventListener("pointermove", (event) => pinned || point(event));
map.addEventListener("pointerleave", () => (pinned = false));
map.addEventListener("click", (event) => {
  pinned = true;
  point(event);
});
