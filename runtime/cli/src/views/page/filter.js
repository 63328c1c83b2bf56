// Typing in a table's filter hides the rows that lack any of the words.

/** @type {NodeListOf<HTMLInputElement>} */
const filters = document.querySelectorAll(".filter input");
for (const filter of filters) {
  const table = filter.closest("section")?.querySelector("table");
  const count = filter.nextElementSibling;
  if (!table || !count) continue;

  filter.addEventListener("input", () => {
    const words = filter.value.toLowerCase().split(" ").filter(Boolean);
    const rows = [...table.tBodies[0].rows];
    for (const row of rows) {
      const text = row.querySelector(".name")?.textContent?.toLowerCase() ?? "";
      row.hidden = !words.every((word) => text.includes(word));
    }
    const shown = rows.filter((row) => !row.hidden);
    count.textContent = words.length > 0 ? `${shown.length} of ${rows.length} rows` : "";
    // The sums are of all the rows.
    if (table.tFoot) table.tFoot.hidden = words.length > 0;
  });
}
