// Sorts and filters the table of the element that precedes this script. A cell's `data-sort`
// overrides its text as the sort key.
{
  const container = document.currentScript.previousElementSibling;
  const [search, status, showAll, body] = ["input", "[role=status]", ".show-all", "tbody"].map(
    (selector) => container.querySelector(selector),
  );
  const headers = [...container.querySelectorAll("thead th")];
  const collator = new Intl.Collator("en", { numeric: true });
  const rows = [...body.rows].map((element) => ({ element, text: null }));
  // Further rows stay out of the document until requested or printed, which keeps it responsive.
  let rowLimit = 200;
  let isPrinting = false;
  let sortedRows = rows;

  // A number may have a "<" or ">" before it, and a unit, a mark or an interval after it.
  const NUMBER = /^([<>]?)\s*([-+]?(?:\d[\d,]*\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?:$|[\s%*†])/i;
  const parseKey = (cell) => {
    const text = (cell.dataset.sort ?? cell.textContent).trim().replaceAll("−", "-");
    const [, bound, digits] = NUMBER.exec(text) ?? [];
    return {
      text,
      isBlank: text === "" || text === "n/a",
      number: digits ? Number(digits.replaceAll(",", "")) : Infinity,
      bound: { "<": -1, ">": 1 }[bound] ?? 0,
    };
  };
  // Text follows numbers. The difference of two infinities is NaN, which is falsy.
  const compareKeys = (a, b) =>
    a.number - b.number || a.bound - b.bound || collator.compare(a.text, b.text);

  const getSearchText = (row) =>
    (row.text ??= [...row.element.cells].map((cell) => cell.textContent).join(" ").toLowerCase());

  const renderRows = () => {
    const query = search.value.trim();
    const isMatch = (row) => !query || getSearchText(row).includes(query.toLowerCase());
    const matches = sortedRows.filter(isMatch);
    const displayed = isPrinting ? matches : matches.slice(0, rowLimit);
    body.replaceChildren();
    for (const row of displayed) body.append(row.element);
    const [count, total] = [matches, rows].map((items) => items.length.toLocaleString("en"));
    status.textContent = query && `Filtered: ${count} of ${total} rows contain "${query}".`;
    showAll.hidden = displayed.length === matches.length;
    showAll.textContent = `Only ${rowLimit} of ${count} rows are shown. Show all`;
  };

  const sortRows = (header) => {
    const sign = header.ariaSort === "ascending" ? -1 : 1;
    for (const item of headers) item.ariaSort = null;
    header.ariaSort = sign > 0 ? "ascending" : "descending";
    sortedRows = rows
      .map((row) => [parseKey(row.element.cells[header.cellIndex]), row])
      .sort(([a], [b]) => a.isBlank - b.isBlank || sign * compareKeys(a, b))
      .map(([, row]) => row);
    renderRows();
  };

  for (const header of headers) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    header.addEventListener("click", () => sortRows(header));
  }
  search.addEventListener("input", renderRows);
  showAll.addEventListener("click", () => {
    rowLimit = Infinity;
    renderRows();
  });
  for (const type of ["beforeprint", "afterprint"]) {
    addEventListener(type, () => {
      isPrinting = type === "beforeprint";
      renderRows();
    });
  }
  renderRows();
  container.classList.remove("loading");
}
