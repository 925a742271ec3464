"use strict";
// Only the rows on show are in the document, so that a table of 10,000 sorts at once.
for (const box of document.querySelectorAll(".table")) {
  const body = box.querySelector("tbody");
  const headers = [...box.querySelectorAll("th")];
  const filter = box.querySelector("input");
  const more = box.querySelector(".more");
  const collator = new Intl.Collator(undefined, { numeric: true });
  const original = [...body.rows];
  let rows = original;
  let shown = Number(box.dataset.shown);

  const show = () => {
    const words = (filter?.value ?? "").toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (row) => {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    };
    const kept = words.length ? rows.filter(matches) : rows;
    body.replaceChildren(...kept.slice(0, shown));
    for (const row of body.rows) row.hidden = false;
    more.hidden = kept.length <= shown && kept.length === rows.length;
    more.firstChild.textContent = `${body.rows.length} of ${rows.length} rows.`;
    more.lastChild.hidden = kept.length <= shown;
  };

  // A click sorts, the highest number first; the next reverses; the third restores the order.
  const sortBy = (header, index) => {
    const isNumeric = header.classList.contains("n");
    const turns = isNumeric ? ["descending", "ascending"] : ["ascending", "descending"];
    const order = turns[turns.indexOf(header.getAttribute("aria-sort")) + 1];
    for (const other of headers) other.removeAttribute("aria-sort");
    rows = original;
    if (order) {
      header.setAttribute("aria-sort", order);
      const sign = order === "ascending" ? 1 : -1;
      const keyed = original.map((row) => [isNumeric ? row.cells[index].dataset.v : row.cells[index].textContent, row]);
      const compare = isNumeric ? (a, b) => a - b : collator.compare;
      keyed.sort(([a], [b]) => !a - !b || (a && b ? sign * compare(a, b) : 0)); // empty fields last
      rows = keyed.map(([, row]) => row);
    }
    show();
  };

  headers.forEach((header, index) => header.addEventListener("click", () => sortBy(header, index)));
  filter?.addEventListener("input", show);
  more.lastChild.addEventListener("click", () => {
    shown *= 5;
    show();
  });
  show();
}
