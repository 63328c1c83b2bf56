// Runs in the profile page, and posts what it finds to the page that frames it.

/**
 * @param {string} selector
 * @returns {HTMLElement[]}
 */
function all(selector) {
  return /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]);
}

/**
 * The boxes of those elements that take up room.
 * @param {string} selector
 * @returns {DOMRect[]}
 */
function drawn(selector) {
  const boxes = all(selector).map((element) => element.getBoundingClientRect());
  return boxes.filter((box) => box.width * box.height > 0);
}

/**
 * @param {HTMLElement} element
 * @returns {number}
 */
function shownNumber(element) {
  return Number(element.innerText.replaceAll(",", ""));
}

/**
 * Clicks a heading of the vertex table, and reads its column.
 * @returns {number[]}
 */
function sortVertices() {
  const buttons = all("#vertices button");
  const column = Math.min(2, buttons.length - 1);
  buttons[column].click();
  return all(`#vertices tbody td:nth-child(${column + 1})`).map(shownNumber);
}

/**
 * Presses keys in the first such element, if Tab can reach it, and reads what the page then says of it.
 * @param {string} selector
 * @param {string[]} keys
 * @returns {string | undefined}
 */
function press(selector, keys) {
  const [group] = all(selector);
  if (group?.tabIndex !== 0) return undefined;
  group.focus();
  keys.forEach((key) => document.activeElement?.dispatchEvent(new window.KeyboardEvent("keydown", { key })));
  return group.closest("figure, section")?.querySelector(".readout")?.textContent ?? undefined;
}

/**
 * Whether each heading of the table of steps can be seen when it has the focus, and so can a map's readout.
 * @returns {boolean}
 */
function focusIsInSight() {
  const isOnTop = (/** @type {Element} */ element) => {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    return [left + 2, right - 2].every((x) => element.contains(document.elementFromPoint(x, (top + bottom) / 2)));
  };
  const showsHeading = (/** @type {HTMLElement} */ button) => {
    button.focus();
    // A frame in a window without the focus gets no such events.
    button.dispatchEvent(new window.FocusEvent("focusin", { bubbles: true }));
    return isOnTop(button);
  };
  const showsHeadings = all("#steps th button").reverse().every(showsHeading);
  press(".load", ["End"]);
  return showsHeadings && all(".load ~ .readout").every(isOnTop);
}

/** @returns {boolean} */
function downGoesDown() {
  const [before, after] = [["Home"], ["Home", "ArrowDown"]].map((keys) => {
    press(".load", keys);
    return drawn(".load .current")[0];
  });
  return after?.top > before?.top && after.left < before.right;
}

/** @returns {object | undefined} */
function filterSteps() {
  const [filter] = /** @type {HTMLInputElement[]} */ (all("#steps input"));
  if (!filter) return undefined;
  const type = (/** @type {string} */ text) => {
    filter.value = text;
    filter.dispatchEvent(new window.Event("input"));
  };
  type("RELU  block.10");
  const found = { rows: drawn("#steps tbody tr").length, count: all("#steps output")[0].textContent };
  type("");
  return found;
}

/** @returns {object} */
function sortStepsByName() {
  const [frame] = all("#steps .frame");
  frame.scrollTo(0, frame.scrollHeight);
  all("#steps th.name button")[0].click();
  const blocks = all("#steps tbody td.name").flatMap((cell) => cell.innerText.match(/block\.(\d+)/)?.[1] ?? []);
  return { scrolled: frame.scrollTop, blocks: [...new Set(blocks)].map(Number) };
}

const ticks = drawn(".axis div");
all(".frame").forEach((frame) => frame.scrollTo(frame.scrollWidth, 0));
const brightness = (/** @type {string} */ colour) => Number(colour.match(/\d+/)?.[0]);
const { color, backgroundColor } = window.getComputedStyle(document.body);

const findings = {
  looks: {
    nameIsText: document.body.innerText.includes("<img src=x>&") && document.images.length === 0,
    overflows: document.documentElement.scrollWidth > window.innerWidth,
    ticksOverlap: ticks.some((tick, index) => index > 0 && tick.left < ticks[index - 1].right),
    namesStayInSight: drawn("td.name").every((name) => name.left >= 0),
    isDark: brightness(backgroundColor) < brightness(color),
    steps: drawn(".steps div").length,
    heatCells: drawn(".heat rect").length,
    patterns: drawn(".pattern").length,
    focusIsInSight: focusIsInSight(),
  },
  figures: {
    headline: all(".headlines strong").map(shownNumber)[0],
    steps: all("#steps tbody td:nth-child(3)").map(shownNumber),
    evidence: all("#steps tbody td:last-child").map((cell) => cell.innerText),
    held: all("#memory tbody td:nth-child(2)").map((cell) => Number(cell.dataset.value)),
  },
  parts: {
    drawn: drawn(".load rect").length,
    outlines: all(".cuts")[0]?.getAttribute("d")?.match(/M/g)?.length,
    downGoesDown: downGoesDown(),
  },
  nanosecondsOfBlocks: all("#layers details details > summary").map((line) => [
    line.children[0].textContent,
    Math.round(Number(line.children[1].getAttribute("data-value")) * 1e9),
  ]),
  byKeyboard: [press(".heat", ["ArrowRight", "ArrowDown"]), press(".steps", ["End"])],
  sorted: [sortVertices(), sortVertices()],
  stepsOfOps: Object.fromEntries(
    all("#ops tbody tr").map(({ children }) => [children[0].textContent?.split(",")[0], Number(children[1].textContent)]),
  ),
  filtered: filterSteps(),
  sortedByName: sortStepsByName(),
};
window.parent.postMessage(JSON.stringify(findings), "*");
