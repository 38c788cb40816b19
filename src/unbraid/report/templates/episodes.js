"use strict";
const PAGE = 25;
const MAX_LETTERS = 48;
const [EPISODE, ID, STYLE] = [0, 1, 2];
const element = (id) => document.getElementById(id);
const { columns, names, colours, points } = JSON.parse(element("data").textContent);
const rows = columns[0].map((_, i) => columns.map((column) => column[i] ?? ""));
const headings = [...document.querySelectorAll("#episodes th")];
const byText = new Intl.Collator(undefined, { numeric: true }).compare;
const plain = (text) => String(text).trim().replace(/\s+/g, " ").toLowerCase();
// A style is shown by its name, if it has one.
const textOf = (row, i) =>
  i === STYLE && names[row[i]] !== `style ${row[i]}` ? names[row[i]] : String(row[i]);
// Find searches ids, names and metadata. A length or a rank would match numbers by chance.
const searched = [...headings.keys()].filter(
  (i) => i === EPISODE || typeof columns[i][0] === "string",
);
let sorted = rows;
let first = 0;

// Matches whole cells if it can, and otherwise parts of cells, but never part of a number.
function search(candidates, typed) {
  const [, name, value] = typed.match(/^(.+?) ?= ?(.*)$/) ?? [];
  const column = headings.findIndex((heading) => plain(heading.textContent) === name);
  if (column >= 0) return candidates.filter((row) => plain(textOf(row, column)) === value);
  // A long id may be pasted in its shortened form.
  const escaped = typed.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace("…", ".*");
  const before = /^\d/.test(typed) ? "(?<!\\d\\.?)" : "";
  const after = /\d$/.test(typed) ? "(?!\\.?\\d)" : "";
  const part = new RegExp(before + escaped + after);
  const tests = [(cell) => cell === typed, (cell) => part.test(cell)];
  // Paths are listed without the folder that they share.
  if (typed.startsWith("/")) tests.push((cell) => /\D/.test(cell) && typed.endsWith(`/${cell}`));
  // The start of a long id may end between two digits.
  if (typed.length >= 8 && /[^\d.]/.test(typed)) tests.push((cell) => cell.includes(typed));
  const cells = (row) => [...searched.map((i) => plain(row[i])), plain(names[row[STYLE]])];
  for (const test of tests) {
    const matches = (row) => cells(row).some((cell) => cell && test(cell));
    if (rows.some(matches)) return candidates.filter(matches);
  }
  return [];
}

function show() {
  const style = element("style").value;
  const typed = plain(element("find").value);
  const ofStyle = sorted.filter((row) => style === "" || row[STYLE] === Number(style));
  const kept = typed === "" ? ofStyle : search(ofStyle, typed);
  if (first >= kept.length) first = 0;
  const body = element("episodes").tBodies[0];
  body.replaceChildren();
  for (const row of kept.slice(first, first + PAGE)) {
    const line = body.insertRow();
    for (const i of row.keys()) {
      const [cell, text] = [line.insertCell(), textOf(row, i)];
      const long = text.length > MAX_LETTERS;
      cell.textContent = long ? `${text.slice(0, MAX_LETTERS / 2)}…${text.slice(-MAX_LETTERS / 2)}` : text;
      if (long) cell.title = text;
    }
  }
  const last = Math.min(first + PAGE, kept.length);
  element("count").textContent = last ? `${first + 1} to ${last} of ${kept.length}` : "Nothing matches.";
  element("previous").disabled = first === 0;
  element("next").disabled = last === kept.length;
}

function sortBy(i) {
  const sign = headings[i].ariaSort === "ascending" ? -1 : 1;
  for (const heading of headings) heading.removeAttribute("aria-sort");
  headings[i].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const numeric = rows.every((row) => !Number.isNaN(Number(row[i])));
  // Long ids round to the same number.
  const compare = (one, other) => (numeric && one - other) || byText(one, other);
  // Empty cells come last, in either direction.
  sorted = [...sorted].sort(
    (one, other) => (one[i] === "") - (other[i] === "") || sign * compare(one[i], other[i]),
  );
}

function on(target, event, change) {
  target.addEventListener(event, (details) => {
    first = change(details) ?? 0;
    show();
  });
}

headings.forEach((heading, i) => on(heading, "click", () => sortBy(i)));
for (const id of ["style", "find"]) on(element(id), "input", () => 0);
on(element("previous"), "click", () => first - PAGE);
on(element("next"), "click", () => first + PAGE);
document.addEventListener("click", ({ target }) => {
  const link = target.closest("[data-find]");
  if (!link) return;
  [element("style").value, element("find").value, first] = ["", link.dataset.find, 0];
  show();
});
// After Back, the browser fills in the controls without an event, once the page has loaded.
for (const event of ["pageshow", "popstate"]) addEventListener(event, () => setTimeout(show));
show();
