// Runs in the profile page, and leaves what it finds in an output element.

/**
 * How many of these elements take up room.
 * @param {string} selector
 * @returns {number}
 */
function drawn(selector) {
  const boxes = [...document.querySelectorAll(selector)].map((element) => element.getBoundingClientRect());
  return boxes.filter((box) => box.width * box.height > 0).length;
}

/**
 * Clicks a heading of the vertex table, and reads its column.
 * @returns {number[]}
 */
function sortVertices() {
  const table = /** @type {HTMLTableElement} */ (document.querySelector("#vertices table"));
  const buttons = table.querySelectorAll("button");
  const column = Math.min(2, buttons.length - 1);
  buttons[column].click();
  return [...table.tBodies[0].rows].map((row) => Number(row.cells[column].innerText.replaceAll(",", "")));
}

document.body.appendChild(document.createElement("output")).textContent = JSON.stringify({
  nameIsText: document.body.innerText.includes("<img src=x>&") && document.images.length === 0,
  overflows: document.documentElement.scrollWidth > window.innerWidth,
  steps: drawn(".steps div"),
  heatCells: drawn(".heat rect"),
  patterns: drawn(".pattern"),
  firstClick: sortVertices(),
  secondClick: sortVertices(),
});
