// Places are in per cent of the map, so that points and text keep their size on any screen.
const map = element("points");
const across = (at) => 5 + points.x[at] * 0.09;
const down = (at) => 95 - points.y[at] * 0.09;
const rowOf = (at) => rows[points.row[at]];

function draw(tag, attributes, parent = map) {
  const shape = document.createElementNS(map.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  return parent.appendChild(shape);
}

const r = Math.min(5, Math.max(1.5, 110 / Math.sqrt(points.row.length)));
for (const at of points.row.keys()) {
  draw("circle", { cx: `${across(at)}%`, cy: `${down(at)}%`, r, fill: colours[rowOf(at)[STYLE]] });
}
const labelled = [];
for (const at of points.middles) {
  const anchor = across(at) < 15 ? "start" : across(at) > 85 ? "end" : "middle";
  const place = { x: `${across(at)}%`, y: `${down(at)}%`, dy: -7, "text-anchor": anchor };
  const label = draw("text", place);
  label.textContent = textOf(rowOf(at), STYLE);
  const box = label.getBoundingClientRect();
  const covers = (other) =>
    box.left < other.right && other.left < box.right && box.top < other.bottom && other.top < box.bottom;
  if (labelled.some(covers)) label.remove();
  else labelled.push(box);
}
const ring = draw("circle", { class: "ring", r: 0 });

function point(event) {
  const box = map.getBoundingClientRect();
  const distance = (at) =>
    Math.hypot(
      box.left + (across(at) * box.width) / 100 - event.clientX,
      box.top + (down(at) * box.height) / 100 - event.clientY,
    );
  const at = [...points.row.keys()].reduce((one, other) => (distance(other) < distance(one) ? other : one));
  if (distance(at) > 20) return;
  const [row, link] = [rowOf(at), document.createElement("a")];
  Object.assign(link, { href: "#table", textContent: `Episode ${row[ID]}` });
  link.dataset.find = `episode=${row[EPISODE]}`;
  const facts = searched.slice(2, 5).map((column) => `, ${headings[column].textContent} ${row[column]}`);
  element("pointed").replaceChildren(link, `: ${names[row[STYLE]]}${facts.join("")}`);
  for (const [name, value] of [["cx", `${across(at)}%`], ["cy", `${down(at)}%`], ["r", r + 3]]) {
    ring.setAttribute(name, value);
  }
}

// A click holds the point, so that the pointer can reach its link across the others.
let held = false;
map.addEventListener("pointermove", (event) => held || point(event));
map.addEventListener("pointerleave", () => (held = false));
map.addEventListener("click", (event) => {
  held = true;
  point(event);
});
