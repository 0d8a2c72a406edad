
// The list of tasks: its filters, its grid and its table.

const PAGE = 25;
const MOST_SQUARES = 6000;
const GRID_HEIGHT = 140;
const MOST_CHIPS = 10;
const FILTERS = {
  All: () => true,
  Regressed: (row) => row.movement === "regressed",
  Fixed: (row) => row.movement === "fixed",
  Fell: (row) => row.movement === "fell",
  Rose: (row) => row.movement === "rose",
  "With misses": (row) => [...row.outcomes].some((letter, at) => at % ARMS === ARMS - 1 && "me".includes(letter)),
  "Errored or void": (row) => /[ev]/.test(row.outcomes),
  Unpaired: (row) => ARMS > 1 && row.movement === "unpaired",
};

const shown = { listing: null, rows: [], choices: null };

function drawTasks(choices) {
  const slice = choices.get("slice");
  const words = (choices.get("search") ?? "").toLowerCase().split(/\s+/);
  const named = (row, word) => row.label.toLowerCase().includes(word) || row.slices.some((each) => each.toLowerCase() === word);
  const matching = shown.listing.rows.filter(
    (row) => (slice === null || row.slices.includes(slice)) && words.every((word) => named(row, word)),
  );
  const filter = Object.hasOwn(FILTERS, choices.get("show")) ? choices.get("show") : "All";
  const column = shown.listing.headers.map(unquoted).indexOf(choices.get("sort"));
  const descending = choices.get("order") === "descending";
  shown.rows = sorted(matching.filter(FILTERS[filter]), column, descending);

  byId("search").value = choices.get("search") ?? "";
  byId("constants").textContent = unquoted(shown.listing.caption);
  drawSlices(slice);
  keepingFocus(byId("filters"), () => drawFilters(matching, filter));
  keepingFocus(byId("task-table").tHead, () => drawHeader(column, descending));
  drawGrid();
  byId("task-table").tBodies[0].replaceChildren();
  showMore(PAGE);
}

// Buttons are drawn anew, and a reader at the keyboard must not lose their place.
function keepingFocus(parent, redraw) {
  const buttons = () => [...parent.querySelectorAll("button")];
  const focused = buttons().find((button) => button === document.activeElement)?.name;
  redraw();
  buttons().find((button) => button.name === focused)?.focus();
}

function drawSlices(slice) {
  const sizes = new Map();
  for (const row of shown.listing.rows) for (const name of row.slices) sizes.set(name, (sizes.get(name) ?? 0) + 1);
  const options = [...sizes.keys()].sort().map((name) => new Option(`${name} (${count(sizes.get(name))})`, name));
  byId("slice").replaceChildren(new Option("All slices", ""), ...options);
  byId("slice").value = slice ?? "";
  byId("slice").hidden = !sizes.size;
}

function drawFilters(rows, filter) {
  const buttons = Object.entries(FILTERS).flatMap(([name, test]) => {
    const matching = rows.filter(test).length;
    const attributes = { name, "aria-pressed": name === filter, onclick: () => choose({ show: name === "All" ? null : name }) };
    return matching || name === filter ? [element("button", attributes, `${name} ${count(matching)}`)] : [];
  });
  byId("filters").replaceChildren(...buttons);
}

function drawHeader(sortedBy, descending) {
  const { headers, numeric } = shown.listing;
  const cells = headers.map(unquoted).map((name, column) => {
    const next = column === sortedBy ? !descending : numeric[column];
    const onclick = () => choose({ sort: name, order: next ? "descending" : null }, { small: true });
    const attributes = { scope: "col", class: numeric[column] ? "number" : "" };
    if (column === sortedBy) attributes["aria-sort"] = descending ? "descending" : "ascending";
    return element("th", attributes, element("button", { class: "plain", name, onclick }, name));
  });
  const seeds = element("th", { scope: "col" }, "Seeds");
  byId("task-table").tHead.replaceChildren(element("tr", {}, cells[0], seeds, cells.slice(1)));
}

// A cell sorts by what it shows: "2/3" as a share, "1 → 4" by the change, "+43%" as a number.
function sortValue(cell) {
  const found = cell.replace(/[,$]/g, "").match(/[-+]?\d+(\.\d+)?(e[-+]?\d+)?/g) ?? [];
  const [first, second] = found.map(Number);
  if (cell.includes("/")) return first / second;
  if (cell.includes("→")) return second - first;
  return { changed: 1, "no change": 0, "up from 0": Number.MAX_VALUE }[cell] ?? first ?? null;
}

function sorted(rows, column, descending) {
  const sign = descending ? -1 : 1;
  if (column < 0) return rows;
  if (column === 0) {
    const { compare } = new Intl.Collator("en", { numeric: true });
    return rows.sort((a, b) => sign * compare(a.label, b.label));
  }
  // In a column of "before → after", a lone figure is one that did not move.
  const moves = shown.listing.rows.some((row) => row.cells[column].includes("→"));
  const change = (cell) => (moves && cell && !cell.includes("→") ? 0 : sortValue(cell));
  return rows
    .map((row) => [change(row.cells[column]), sortValue(row.cells[column].split("→").at(-1)), row])
    .sort(([a, afterA], [b, afterB]) => (a === null) - (b === null) || sign * (a - b || afterA - afterB))
    .map((each) => each.at(-1));
}

function drawGrid() {
  const columns = [];
  let squares = 0;
  for (const row of shown.rows) {
    const seeds = plannedSeeds(row);
    if (squares && squares + seeds.length > MOST_SQUARES) break;
    squares += seeds.length;
    const square = (seed) => {
      const onclick = () => openTask(row, seed);
      return element("i", { class: seed.kind, title: `${row.label}, ${seed.words}`, onclick });
    };
    columns.push(element("div", { class: row.movement }, seeds.map(square)));
  }
  const grid = byId("grid");
  // The largest squares, gap included, with which the grid stays low.
  const width = grid.clientWidth;
  const height = (size) => Math.ceil(columns.length / Math.floor(width / size)) * ((size * squares) / columns.length + 6);
  const size = [22, 18, 15, 12, 10, 8].find((each) => height(each) <= GRID_HEIGHT) ?? 7;
  grid.style.setProperty("--square", `${size - 2}px`);
  grid.replaceChildren(...columns);
  const which = columns.length < shown.rows.length ? `of the first ${count(columns.length)} tasks` : "task";
  byId("grid-caption").textContent = `A column for each ${which}, a square for each seed:`;
}

function showMore(many) {
  const body = byId("task-table").tBodies[0];
  const added = shown.rows.slice(body.rows.length, body.rows.length + many).map(taskLine);
  body.append(...added);
  byId("count").textContent = shown.rows.length
    ? `${count(body.rows.length)} of ${count(shown.rows.length)} tasks.`
    : "No task matches.";
  byId("more").hidden = body.rows.length === shown.rows.length;
  return added;
}

function taskLine(row) {
  const { headers, numeric } = shown.listing;
  const seeds = plannedSeeds(row);
  const fresh = row.kinds.length - seeds.length;
  const kept = outstandingFirst(row, seeds).slice(0, MOST_CHIPS).sort((a, b) => a.index - b.index);
  const rest = seeds.length - kept.length;
  const open = element("button", { class: "plain", onclick: () => openTask(row) }, row.label);
  const tags = [row.critical && "critical", ...row.slices].filter(Boolean).join(", ");
  const name = element("th", { scope: "row" }, open, movementBadge(row), tags && element("span", { class: "muted" }, tags));
  const more = [rest && `+${count(rest)} `, fresh && `+${count(fresh)} fresh`];
  const chips = element("div", { class: "chips muted" }, kept.map((seed) => chip(row, seed)), more);
  const cells = row.cells.map((cell, column) =>
    element("td", { class: numeric[column] ? "number" : "", "data-label": unquoted(headers[column]) }, cell),
  );
  return element("tr", {}, name, element("td", {}, chips), cells.slice(1));
}
