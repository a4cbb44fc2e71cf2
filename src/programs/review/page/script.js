// Sorts and searches the table of runs. It only moves and hides rows, and never makes markup.
const table = document.getElementById("runs");
const rows = [...table.tBodies[0].rows];
const search = document.getElementById("search");
const collator = new Intl.Collator("en", { numeric: true });
const texts = new Map();

function textOf(row) {
  if (!texts.has(row)) {
    const link = row.querySelector("a");
    const part = link && document.getElementById(link.hash.slice(1));
    const cells = [...row.cells].map((cell) => cell.textContent).join(" ");
    texts.set(row, `${cells} ${part ? part.textContent : ""}`.toLowerCase());
  }
  return texts.get(row);
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  let shown = 0;
  for (const row of rows) {
    row.hidden = !words.every((word) => textOf(row).includes(word));
    shown += !row.hidden;
  }
  document.getElementById("shown").value = `${shown} of ${rows.length}`;
}

// A blank cell comes last in either direction.
function compare(left, right, sign) {
  const [one, other] = [left.textContent.trim(), right.textContent.trim()];
  if (!one || !other) return !one - !other;
  if ("sort" in left.dataset) return sign * (left.dataset.sort - right.dataset.sort);
  return sign * collator.compare(one, other);
}

function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const column = heading.cellIndex;
  for (const each of heading.parentNode.cells) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const sorted = [...rows].sort((a, b) => compare(a.cells[column], b.cells[column], sign));
  const body = document.createElement("tbody");
  for (const row of sorted) body.append(row);
  table.tBodies[0].replaceWith(body);
}

for (const heading of table.tHead.rows[0].cells) {
  heading.addEventListener("click", () => sortBy(heading));
}
search.addEventListener("input", filter);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && document.querySelector(".run:target")) location.hash = "-";
});
filter();
