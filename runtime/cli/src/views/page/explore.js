// Says what the pointer is on in a lane or a map. Tab reaches each of those, and the arrow keys move within it.

/**
 * The nearest item in the rows above or below one, or that one if there is none.
 * @param {Element[]} items
 * @param {number} index
 * @param {number} direction -1 for up, and 1 for down
 * @returns {number}
 */
function neighbour(items, index, direction) {
  const own = items[index].getBoundingClientRect();
  const middle = (own.left + own.right) / 2;
  const distances = items.map((item) => {
    const box = item.getBoundingClientRect();
    const onward = (direction * (box.top + box.bottom - own.top - own.bottom)) / 2;
    const aside = Math.max(0, box.left - middle, middle - box.right);
    return onward > 0.01 ? onward + 4 * aside : Infinity;
  });
  const least = Math.min(...distances);
  return least === Infinity ? index : distances.indexOf(least);
}

/**
 * Where a key leads from an item.
 * @param {string} key
 * @param {Element[]} items
 * @param {number} index
 * @returns {number | undefined}
 */
function destination(key, items, index) {
  if (key === "ArrowUp" || key === "ArrowDown") return neighbour(items, index, key === "ArrowUp" ? -1 : 1);
  return { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: items.length - 1 }[key];
}

/**
 * Compares two rectangles of a map by where they start: row by row, and from the left.
 * @param {Element} a
 * @param {Element} b
 * @returns {number}
 */
function byReadingOrder(a, b) {
  const [down, across] = ["y", "x"].map((axis) => Number(a.getAttribute(axis)) - Number(b.getAttribute(axis)));
  return down || across;
}

/** @type {NodeListOf<HTMLElement>} */
const groups = document.querySelectorAll(".lane[tabindex], svg[tabindex]");
for (const group of groups) {
  const items = [...group.children].sort(byReadingOrder);
  const readout = group.closest("figure, section")?.querySelector(".readout");
  if (items.length === 0 || !readout) continue;
  let current = 0;

  /** @param {number} index */
  const show = (index) => {
    current = Math.max(0, Math.min(items.length - 1, index));
    const item = items[current];
    document.querySelector(".current")?.classList.remove("current");
    item.classList.add("current");
    readout.textContent = (item.getAttribute("title") ?? item.textContent ?? "").replace("\n", ": ");
  };

  group.addEventListener("focus", () => {
    show(current);
    // A click must not move the page from under the pointer.
    if (!group.matches(":active")) readout.scrollIntoView({ block: "nearest" });
  });
  group.addEventListener("pointerover", (event) => {
    const index = items.findIndex((item) => item.contains(/** @type {Node} */ (event.target)));
    if (index >= 0) show(index);
  });
  group.addEventListener("keydown", (event) => {
    const index = destination(event.key, items, current);
    if (index !== undefined) {
      event.preventDefault();
      show(index);
      readout.scrollIntoView({ block: "nearest" });
    }
  });
}
