
// One seed of one task, with the arms side by side.

let opened = null;

function drawTrial(choices) {
  const dialog = byId("trial");
  const row = shown.listing.rows.find((each) => each.label === choices.get("task"));
  if (!row?.outcomes) {
    opened = null;
    return dialog.close();
  }
  const seeds = seedsOf(row);
  const seed = seeds.find((each) => each.name === choices.get("seed")) ?? outstandingFirst(row, seeds)[0];
  const at = shown.rows.indexOf(row);
  const onChip = byId("trial-seeds").contains(document.activeElement);
  opened = { row, seeds, seed, at };

  byId("trial-title").textContent = row.label;
  byId("trial-movement").replaceChildren(movementBadge(row) || "");
  byId("previous").disabled = at <= 0;
  byId("next").disabled = at === shown.rows.length - 1;
  const chips = seeds.map((each) => chip(row, each));
  chips.forEach((each, index) => each.setAttribute("aria-pressed", index === seed.index));
  byId("trial-seeds").replaceChildren(...chips);
  chips[row.planned]?.before(element("span", { class: "muted" }, "Run again on fresh seeds:"));

  const arms = shown.listing.arms.map((arm) => data.arms[arm]);
  const trials = shown.listing.arms.map((arm) => trialOf(row.task, arm, seed.name));
  byId("likeness").textContent = likeness(trials);
  byId("sides").replaceChildren(...trialParts(row, arms, trials, seed.outcomes).filter(Boolean));
  byId("to-difference").hidden = !byId("first-difference");

  if (!dialog.open) dialog.showModal();
  else if (onChip || document.activeElement.disabled) chips[seed.index].focus();
  byId("sides").scrollTop = 0;
}

function likeness(trials) {
  const [a, b] = trials;
  if (a?.output === undefined || b?.output === undefined) return "";
  const what = a.seen && b.seen ? "last answers" : "outputs";
  if (a.output !== b.output || a.bytes !== b.bytes) return `The ${what} differ.`;
  if (a.calls !== b.calls) return `The ${what} match, but the tool calls differ.`;
  if (a.digest !== b.digest && a.seen === b.seen) return "The arms differ in a part that was not stored.";
  const hasTurns = !a.turns_left_out && !b.turns_left_out;
  if (hasTurns && String(a.turns) !== String(b.turns)) return `The ${what} match, but the conversations differ.`;
  return a.bytes ? "The outputs match as far as they were stored." : `The ${what} are the same.`;
}

const block = (content, kind) => element("pre", { class: kind, dir: "auto" }, content);
const markedIfWanted = (texts) => (byId("marking").checked ? marked(texts) : texts);

// A cell for each arm. On a narrow screen they are stacked, and each shows its arm's name.
function sideBySide(arms, contents) {
  const cells = contents.map((content, side) => element("div", content ? { "data-arm": arms[side] } : {}, content));
  return element("div", { class: "arms" }, cells);
}

function trialParts(row, arms, trials, outcomes) {
  const part = (title, field, { once = false, mark = true } = {}) => {
    const texts = trials.map((trial) => textOf(trial?.[field]));
    const given = new Set(texts.filter((text) => text !== undefined));
    if (!given.size) return null;
    const blocks = (mark ? markedIfWanted(texts) : texts).map((each) => each !== undefined && block(each, field));
    const content = once && given.size === 1 ? blocks.find(Boolean) : sideBySide(arms, blocks);
    return element("section", {}, element("h4", {}, title), content);
  };
  const heads = arms.map((arm, side) =>
    element("h3", {}, element("code", {}, arm), " ", badge(outcomes[side].word, outcomes[side].tone)),
  );
  const name = data.tasks[row.task];
  const command = data.rerun && `pytest '${name.replaceAll("'", "'\\''")}' ${data.rerun}`;
  return [
    part("Input", "input", { once: true }),
    part("Expected", "expected", { once: true }),
    element("div", { class: "arms heads" }, heads),
    sideBySide(arms, trials.map((trial, side) => about(trial, outcomes[side]))),
    part("Why it did not pass", "message", { mark: false }),
    part("The judge's reason", "reason", { mark: false }),
    part("Predicted", "predicted"),
    part(trials.some((trial) => trial?.seen) ? "Last answer seen" : "Output", "output"),
    part("Tool calls", "calls"),
    conversation(arms, trials, "turns", (turns) => element("section", { id: "conversation" }, element("h4", {}, "Conversation"), turns)),
    conversation(arms, trials, "judge_turns", (turns) => element("details", {}, element("summary", {}, "The judge's calls"), turns)),
    command
      ? element("section", {}, element("h4", {}, "Run this task again"), block(command, "command"))
      : name !== row.label && element("p", { class: "muted" }, name),
  ];
}

function about(trial, outcome) {
  if (outcome === OUTCOMES["-"]) return null;
  const figures = Object.entries(trial?.figures ?? {}).map(([name, value]) =>
    element("span", {}, element("span", { class: "muted" }, name), " ", figureText(value)),
  );
  const remark = absence(trial);
  const parts = [...figures, traceLink(textOf(trial?.url)), remark && element("span", { class: "muted" }, remark)];
  return parts.some(Boolean) && element("p", { class: "figures" }, parts);
}

function traceLink(url) {
  if (!/^https?:\/\//i.test(url ?? "") || !URL.canParse(url)) return url && element("span", {}, url);
  return element("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, `Trace at ${new URL(url).host}`);
}

function absence(trial) {
  if (!trial || trial.left_out) return "This trial's text is not in this file. See trials.jsonl.";
  if (trial.turns_left_out) return "This trial's conversation is not in this file. See trials.jsonl.";
  if (trial.bytes) return `The output had ${count(trial.bytes)} bytes, and was shortened when it was stored.`;
  if (textOf(trial.output) === "") return "The output is empty.";
  return trial.output === undefined ? "No output was recorded. Pass output= to trial.record to see it here." : "";
}

function figureText(value) {
  if (typeof value !== "number") return String(value);
  return Math.abs(value) >= 100 ? count(Math.round(value)) : String(Number(value.toPrecision(3)));
}

// Turn by turn. A turn that both arms have is shown once, across both columns.
function conversation(arms, trials, field, framed) {
  const sides = trials.map((trial) => trial?.[field] ?? []);
  if (!sides.some((turns) => turns.length)) return null;
  const turn = ([role], content, note = "") => [element("h5", {}, textOf(role) + note), block(content, "turn")];
  if (sides.length < 2) return framed(sides[0].map((each) => turn(each, textOf(each[1]))));

  let first = field === "turns" && sides.every((turns) => turns.length);
  const rows = aligned(...sides.map((turns) => turns.map(String))).map((positions) => {
    const pair = positions.map((position, side) => sides[side][position]);
    if (String(pair[0]) === String(pair[1])) {
      return element("div", { class: "shared" }, turn(pair[0], textOf(pair[0][1]), " (both arms)"));
    }
    const contents = markedIfWanted(pair.map((each) => textOf(each?.[1])));
    const cells = sideBySide(arms, pair.map((each, side) => each && turn(each, contents[side])));
    if (!first) return cells;
    first = false;
    return element("div", { id: "first-difference" }, badge("first difference", "warn"), cells);
  });
  return framed(rows);
}

function stepTask(step) {
  const row = shown.rows[opened.at + step];
  if (row) openTask(row);
}

function stepSeed(step) {
  const { row, seed, seeds } = opened;
  openTask(row, seeds.at((seed.index + step) % seeds.length));
}

// The outputs that a signal rests on, beneath it.
function drawSignalExamples(view, listing) {
  for (const place of view.querySelectorAll(".alike:empty")) {
    const arm = listing.arms.at(-1);
    const figures = listing.signal_examples[place.dataset.signal].map(([task, seed]) => {
      const { label } = listing.rows.find((row) => row.task === task);
      const output = textOf(trialOf(task, arm, seed)?.output);
      return element("div", {}, element("a", { href: linkTo(listing, { task: label, seed }) }, label), output !== undefined && block(output, "output"));
    });
    place.append(...figures);
  }
}
