
// Draw what the address says, and listen for the reader's next choice.

function draw() {
  const choices = chosen();
  const index = Math.max(0, data.listings.map(candidateOf).indexOf(choices.get("candidate")));
  shown.listing = data.listings[index];
  if (byId("candidate")) byId("candidate").selectedIndex = index;
  for (const views of document.querySelectorAll(".views")) {
    views.querySelectorAll(":scope > div").forEach((view, at) => {
      view.className = at === index ? "chosen" : "unchosen";
      if (at === index) drawSignalExamples(view, shown.listing);
    });
  }
  if (!byId("tasks")) return;
  // Opening a task leaves the list as it is, with its focus and its further pages.
  const ofList = JSON.stringify([index, ...["show", "slice", "search", "sort", "order"].map((name) => choices.get(name))]);
  if (ofList !== shown.choices) drawTasks(choices);
  shown.choices = ofList;
  drawTrial(choices);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const actions = opened
    ? { ArrowLeft: () => stepSeed(-1), ArrowRight: () => stepSeed(1), k: () => stepTask(-1), j: () => stepTask(1) }
    : { "/": event.target !== byId("search") && (() => byId("search").focus()) };
  if (actions[event.key]) {
    event.preventDefault();
    actions[event.key]();
  }
}

// Sentences and tables quote the names of tasks and candidates, which become links.
function linkNames() {
  const quoted = (name) => name.trim().replace(/\s+/g, " ").replaceAll("`", "'").replace(/^(.{119}).{2,}/u, "$1…");
  const link = (code, href) => code.replaceWith(element("a", { href }, code.cloneNode(true)));
  data.listings.forEach((listing, index) => {
    const own = `#misses > :nth-child(${index + 1}) td:last-child, #metrics > :nth-of-type(${index + 1}) dd`;
    const places = index ? own : `${own}, .verdict, :is(#errors, #gates) td:last-child`;
    const labels = new Map(listing.rows.map((row) => [quoted(row.label), row.label]));
    for (const code of document.querySelectorAll(`:is(${places}) code`)) {
      if (labels.has(code.textContent)) link(code, linkTo(listing, { task: labels.get(code.textContent) }));
    }
    for (const code of document.querySelectorAll("#candidates tbody th > code")) {
      if (code.textContent === quoted(candidateOf(listing))) link(code, linkTo(listing, {}));
    }
  });
}

linkNames();
// Following a link to a section would replace the choices in the address.
for (const link of document.querySelectorAll("nav a")) {
  link.onclick = (event) => {
    event.preventDefault();
    byId(link.hash.slice(1)).scrollIntoView();
  };
}
byId("candidate")?.addEventListener("change", ({ target }) => {
  choose({ candidate: candidateOf(data.listings[target.selectedIndex]), show: null });
});
if (byId("tasks")) {
  const close = () => choose({ task: null, seed: null });
  byId("search").oninput = ({ target }) => choose({ search: target.value }, { small: true });
  byId("slice").onchange = ({ target }) => choose({ slice: target.value });
  byId("more").onclick = () => showMore(8 * PAGE)[0].querySelector("button").focus();
  byId("previous").onclick = () => stepTask(-1);
  byId("next").onclick = () => stepTask(1);
  byId("close").onclick = byId("trial").oncancel = close;
  byId("marking").onchange = draw;
  byId("to-difference").onclick = () => byId("first-difference").scrollIntoView();
  document.addEventListener("keydown", onKey);
}
addEventListener("popstate", draw);
// Not at once: on a reload the browser first restores the form's fields.
addEventListener("pageshow", draw, { once: true });
