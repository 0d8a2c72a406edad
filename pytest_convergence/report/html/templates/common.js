"use strict";
// What the page's scripts share. Foreign text reaches the page as text nodes only, never as markup.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

const ARMS = data.listings[0]?.arms.length; // two, or one in a run that compares nothing
const OUTCOMES = {
  p: { word: "passed", symbol: "✓", tone: "good" },
  m: { word: "missed", symbol: "✗", tone: "bad" },
  e: { word: "errored", symbol: "!", tone: "warn" },
  v: { word: "void", symbol: "∅", tone: "warn" },
  "-": { word: "not run", symbol: "–", tone: "neutral" },
};
const KINDS = { w: "broke", b: "fixed", p: "both", s: "neither", l: "lost" };
const MOVEMENT_TONES = { regressed: "bad", fell: "neutral", fixed: "good", rose: "neutral", unpaired: "warn" };

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") node.onclick = value;
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}

const count = (number) => number.toLocaleString("en");
const unquoted = (sentence) => sentence.replaceAll("`", "");
const badge = (word, tone) => element("span", { class: `badge ${tone}` }, word);
const movementBadge = (row) => MOVEMENT_TONES[row.movement] && badge(row.movement, MOVEMENT_TONES[row.movement]);
const trialOf = (task, arm, seed) => data.trials[`${task}/${arm}/${seed}`];
// Trials hold the numbers of their texts, since arms and seeds share so many.
const textOf = (number) => data.texts[number];

function seedsOf(row) {
  return data.seeds[row.seeds].map((name, index) => {
    const outcomes = [...row.outcomes.slice(ARMS * index, ARMS * (index + 1))].map((letter) => OUTCOMES[letter]);
    const values = row.values[index];
    const fresh = index >= row.planned;
    const words = `${fresh ? "fresh " : ""}seed ${name}: ${values || outcomes.map((outcome) => outcome.word).join(" → ")}`;
    const text = `s${name} ${values || outcomes.map((outcome) => outcome.symbol).join("→")}`;
    return { name, index, fresh, outcomes, words, text, kind: KINDS[row.kinds[index]] };
  });
}

const plannedSeeds = (row) => seedsOf(row).filter((seed) => !seed.fresh);

// The seeds that show why the task is where it is come first.
function outstandingFirst(row, seeds) {
  const gained = row.movement === "fixed" || row.movement === "rose";
  const order = gained ? ["lost", "broke", "fixed"] : ["lost", "fixed", "broke"];
  return [...seeds].sort((a, b) => order.indexOf(b.kind) - order.indexOf(a.kind));
}

function chip(row, seed) {
  const onclick = () => openTask(row, seed);
  return element("button", { class: `chip ${seed.kind}`, "aria-label": seed.words, onclick }, seed.text);
}

// The address holds all that the reader has chosen, so that it can be copied and gone back to.

const chosen = () => new URLSearchParams(location.hash.slice(1));

function address(changes) {
  const choices = chosen();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null || value === "") choices.delete(name);
    else choices.set(name, value);
  }
  return `#${choices}`;
}

const candidateOf = (listing) => data.arms[listing.arms.at(-1)];
const linkTo = (listing, choices) =>
  `#${new URLSearchParams(data.listings.length > 1 ? { candidate: candidateOf(listing), ...choices } : choices)}`;

// A small step, such as a typed letter or the next seed, adds nothing to the browser's history.
function choose(changes, { small = false } = {}) {
  history[small ? "replaceState" : "pushState"](null, "", address(changes));
  draw();
}

function openTask(row, seed) {
  choose({ task: row.label, seed: seed?.name ?? null }, { small: byId("trial").open });
}
