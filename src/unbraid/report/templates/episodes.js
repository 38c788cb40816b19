"use strict";
const PAGE = 25;
const STYLE = 2;
const element = (id) => document.getElementById(id);
const columns = JSON.parse(element("columns").textContent);
const rows = columns[0].map((_, at) => columns.map((column) => column[at] ?? ""));
const headings = [...document.querySelectorAll("#episodes th")];
const byText = new Intl.Collator(undefined, { numeric: true }).compare;
let first = 0;

function show() {
  const style = element("style").value;
  const wanted = element("find").value.toLowerCase();
  const kept = rows.filter(
    (row) =>
      (style === "" || row[STYLE] === Number(style)) &&
      (wanted === "" || row.some((cell) => String(cell).toLowerCase().includes(wanted))),
  );
  const body = element("episodes").tBodies[0];
  body.replaceChildren();
  for (const row of kept.slice(first, first + PAGE)) {
    const line = body.insertRow();
    for (const cell of row) line.insertCell().textContent = cell;
  }
  const last = Math.min(first + PAGE, kept.length);
  element("count").textContent = `${Math.min(first + 1, last)} to ${last} of ${kept.length}`;
  element("previous").disabled = first === 0;
  element("next").disabled = last === kept.length;
}

function sortBy(at) {
  const sign = headings[at].ariaSort === "ascending" ? -1 : 1;
  for (const heading of headings) heading.removeAttribute("aria-sort");
  headings[at].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const numeric = rows.every((row) => !Number.isNaN(Number(row[at])));
  const compare = numeric ? (one, other) => one - other : byText;
  // Empty cells come last, whichever way the rest go.
  rows.sort((one, other) => (one[at] === "") - (other[at] === "") || sign * compare(one[at], other[at]));
}

function on(target, event, change) {
  target.addEventListener(event, () => {
    first = change() ?? 0;
    show();
  });
}

headings.forEach((heading, at) => on(heading, "click", () => sortBy(at)));
for (const id of ["style", "find"]) on(element(id), "input", () => 0);
on(element("previous"), "click", () => first - PAGE);
on(element("next"), "click", () => first + PAGE);
show();
