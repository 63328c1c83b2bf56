// A click on a heading sorts its table: figures from the largest, names from A. Another click turns the order round.

/**
 * @param {HTMLTableCellElement} a
 * @param {HTMLTableCellElement} b
 * @returns {number}
 */
function compare(a, b) {
  return "value" in a.dataset
    ? Number(a.dataset.value) - Number(b.dataset.value)
    : a.innerText.localeCompare(b.innerText);
}

for (const table of document.querySelectorAll("table")) {
  const headings = table.querySelectorAll("th");
  const body = table.tBodies[0];
  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const falling = heading.ariaSort ? heading.ariaSort === "ascending" : heading.matches(".figure");
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.ariaSort = falling ? "descending" : "ascending";
      body.append(...[...body.rows].sort((a, b) => (falling ? -1 : 1) * compare(a.cells[column], b.cells[column])));
    });
  });
}
