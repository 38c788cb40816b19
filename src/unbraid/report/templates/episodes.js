"use strict";
const PAGE = 25;
const MOST_LETTERS = 48;
const [EPISODE, ID, STYLE] = [0, 1, 2];
const element = (id) => document.getElementById(id);
const { columns, names, colours, points } = JSON.parse(element("data").textContent);
const rows = columns[0].map((_, at) => columns.map((column) => column[at] ?? ""));
const headings = [...document.querySelectorAll("#episodes th")];
const byText = new Intl.Collator(undefined, { numeric: true }).compare;
const plain = (text) => String(text).trim().replace(/\s+/g, " ").toLowerCase();
// A style is shown by its name, where the user gave it one.
const textOf = (row, at) =>
  at === STYLE && names[row[at]] !== `style ${row[at]}` ? names[row[at]] : String(row[at]);
// Find looks at ids, names and metadata. A length or a rank would match numbers by chance.
const searched = [...headings.keys()].filter(
  (at) => at === EPISODE || typeof columns[at][0] === "string",
);
let sorted = rows;
let first = 0;

// Whole cells if any match; else parts of cells, but never part of a number.
function found(among, typed) {
  const [, name, value] = typed.match(/^(.+?) ?= ?(.*)$/) ?? [];
  const column = headings.findIndex((heading) => plain(heading.textContent) === name);
  if (column >= 0) return among.filter((row) => plain(textOf(row, column)) === value);
  // A long id may be pasted as the page shortens it.
  const escaped = typed.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace("…", ".*");
  const before = /^\d/.test(typed) ? "(?<!\\d\\.?)" : "";
  const after = /\d$/.test(typed) ? "(?!\\.?\\d)" : "";
  const part = new RegExp(before + escaped + after);
  const tests = [(cell) => cell === typed, (cell) => part.test(cell)];
  // Paths are listed without the folder that they share.
  if (typed.startsWith("/")) tests.push((cell) => /\D/.test(cell) && typed.endsWith(`/${cell}`));
  // The start of a long id may well end between two digits.
  if (typed.length >= 8 && /[^\d.]/.test(typed)) tests.push((cell) => cell.includes(typed));
  const cells = (row) => [...searched.map((at) => plain(row[at])), plain(names[row[STYLE]])];
  for (const test of tests) {
    const matches = (row) => cells(row).some((cell) => cell && test(cell));
    if (rows.some(matches)) return among.filter(matches);
  }
  return [];
}

function show() {
  const style = element("style").value;
  const typed = plain(element("find").value);
  const own = sorted.filter((row) => style === "" || row[STYLE] === Number(style));
  const kept = typed === "" ? own : found(own, typed);
  if (first >= kept.length) first = 0;
  const body = element("episodes").tBodies[0];
  body.replaceChildren();
  for (const row of kept.slice(first, first + PAGE)) {
    const line = body.insertRow();
    for (const at of row.keys()) {
      const [cell, text] = [line.insertCell(), textOf(row, at)];
      const long = text.length > MOST_LETTERS;
      cell.textContent = long ? `${text.slice(0, MOST_LETTERS / 2)}…${text.slice(-MOST_LETTERS / 2)}` : text;
      if (long) cell.title = text;
    }
  }
  const last = Math.min(first + PAGE, kept.length);
  element("count").textContent = last ? `${first + 1} to ${last} of ${kept.length}` : "Nothing matches.";
  element("previous").disabled = first === 0;
  element("next").disabled = last === kept.length;
}

function sortBy(at) {
  const sign = headings[at].ariaSort === "ascending" ? -1 : 1;
  for (const heading of headings) heading.removeAttribute("aria-sort");
  headings[at].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const numeric = rows.every((row) => !Number.isNaN(Number(row[at])));
  // Long ids round to the same number.
  const compare = (one, other) => (numeric && one - other) || byText(one, other);
  // Empty cells come last, whichever way the rest go.
  sorted = [...sorted].sort(
    (one, other) => (one[at] === "") - (other[at] === "") || sign * compare(one[at], other[at]),
  );
}

function on(target, event, change) {
  target.addEventListener(event, (what) => {
    first = change(what) ?? 0;
    show();
  });
}

headings.forEach((heading, at) => on(heading, "click", () => sortBy(at)));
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
