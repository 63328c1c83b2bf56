// A click on a heading sorts its table: figures from the largest, names from A. Another click turns the order round.

/**
 * @param {HTMLTableCellElement} a
 * @param {HTMLTableCellElement} b
 * @returns {number}
 */
function compare(a, b) {
  return "value" in a.dataset
    ? Number(a.dataset.value) - Number(b.dataset.value)
    : (a.textContent ?? "").localeCompare(b.textContent ?? "", undefined, { numeric: true });
}

for (const table of document.querySelectorAll("table")) {
  const headings = table.querySelectorAll("th");
  const body = table.tBodies[0];
  const frame = table.parentElement;
  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const falling = heading.ariaSort ? heading.ariaSort === "ascending" : heading.matches(".figure");
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.ariaSort = falling ? "descending" : "ascending";
      body.append(...[...body.rows].sort((a, b) => (falling ? -1 : 1) * compare(a.cells[column], b.cells[column])));
      frame?.scrollTo({ top: 0 });
    });
    // The browser does not know that the column of names covers part of the frame.
    heading.addEventListener("focusin", () => {
      const names = table.querySelector("th.name");
      if (!frame || !names) return;
      const box = heading.getBoundingClientRect();
      const view = frame.getBoundingClientRect();
      const isAfterNames = column > [...headings].indexOf(/** @type {HTMLTableCellElement} */ (names));
      const left = isAfterNames ? view.left + names.clientWidth : view.left;
      frame.scrollBy({ left: Math.min(box.left - left, Math.max(0, box.right - view.right)) });
    });
  });
}
