// Says which bar, tile or part the pointer is on. Tab reaches each lane and each map, and the arrow keys move within it.

/**
 * How far a key moves, among `count` items of which `across` make a row.
 * @param {string} key
 * @param {number} across
 * @param {number} count
 * @returns {number | undefined}
 */
function stride(key, across, count) {
  return { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across, Home: -count, End: count }[key];
}

/** @type {NodeListOf<HTMLElement>} */
const groups = document.querySelectorAll(".lane[tabindex], svg[tabindex]");
for (const group of groups) {
  const items = [...group.children];
  const readout = group.closest("figure, section")?.querySelector(".readout");
  let current = 0;

  /** @param {number} index */
  const show = (index) => {
    current = Math.max(0, Math.min(items.length - 1, index));
    document.querySelector(".current")?.classList.remove("current");
    const item = items[current];
    if (item && readout) {
      item.classList.add("current");
      readout.textContent = (item.getAttribute("title") ?? item.textContent ?? "").replace("\n", ": ");
    }
  };

  group.addEventListener("focus", () => show(current));
  group.addEventListener("pointerover", (event) => {
    const index = items.findIndex((item) => item.contains(/** @type {Node} */ (event.target)));
    if (index >= 0) show(index);
  });
  group.addEventListener("keydown", (event) => {
    const step = stride(event.key, Number(group.dataset.across ?? 1), items.length);
    if (step !== undefined) {
      event.preventDefault();
      show(current + step);
    }
  });
}
