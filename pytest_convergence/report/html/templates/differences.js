
// Where two texts, or two lists, differ.

const MOST_EDITS = 3000;
// A word, in a script that puts spaces between words; otherwise a single character.
const PIECE = /[\p{sc=Latin}\p{sc=Cyrillic}\p{sc=Greek}\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Devanagari}\p{M}\d]{1,24}|.\p{M}*/gsu;

// Two texts as lists of nodes, with what only one of them has marked.
function marked(texts) {
  if (texts.length < 2 || texts.includes(undefined) || texts[0] === texts[1]) return texts;
  const pieces = texts.map((text) => text.match(PIECE) ?? []);
  return commonSubsequence(...pieces).map((shared, side) => {
    const own = pieces[side];
    // A space between two changed words reads better as part of the change.
    const kept = own.map((piece, at) => shared[at] && !(piece === " " && shared[at - 1] === 0 && shared[at + 1] === 0));
    const nodes = [];
    for (let start = 0, end = 0; start < own.length; start = end) {
      while (end < own.length && !kept[end] === !kept[start]) end++;
      const text = own.slice(start, end).join("");
      const attributes = /^[\r\n]+$/.test(text) ? { class: "line-break" } : {};
      nodes.push(kept[start] ? text : element(side ? "ins" : "del", attributes, text));
    }
    return nodes;
  });
}

// Two lists as pairs of positions: equal items side by side, and between them the others in order.
function aligned(a, b) {
  const [inA, inB] = commonSubsequence(a, b);
  const pairs = [];
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    const [onlyA, onlyB] = [inA[i] === 0, inB[j] === 0];
    pairs.push(onlyA === onlyB ? [i++, j++] : onlyA ? [i++, undefined] : [undefined, j++]);
  }
  return pairs;
}

// For each list, which items are in the longest common subsequence, by Myers's algorithm. Past
// MOST_EDITS, only the common start and end are.
function commonSubsequence(a, b) {
  const shared = [new Uint8Array(a.length), new Uint8Array(b.length)];
  const share = (i, j) => (shared[0][i] = shared[1][j] = 1);
  let [start, n, m] = [0, a.length, b.length];
  for (; start < n && start < m && a[start] === b[start]; start++) share(start, start);
  while (n > start && m > start && a[n - 1] === b[m - 1]) share(--n, --m);

  // reach[edits][added]: how far into `a` that many edits get, if `added` of them add from `b`.
  const reach = [];
  const entry = (edits, added) => {
    if (!edits) return { i: start };
    const byRemoving = added < edits ? reach[edits - 1][added] + 1 : -1;
    const byAdding = added > 0 ? reach[edits - 1][added - 1] : -1;
    return byRemoving > byAdding ? { i: byRemoving, before: added } : { i: byAdding, before: added - 1 };
  };
  const traceBack = (edits, added) => {
    for (; edits >= 0; edits--) {
      const { i, before } = entry(edits, added);
      for (let at = i; at < reach[edits][added]; at++) share(at, at + 2 * added - edits);
      added = before;
    }
    return shared;
  };
  for (let edits = 0; edits <= MOST_EDITS; edits++) {
    reach.push(new Int32Array(edits + 1));
    for (let added = 0; added <= edits; added++) {
      let { i } = entry(edits, added);
      let j = i + 2 * added - edits;
      while (i < n && j < m && a[i] === b[j]) i++, j++;
      reach[edits][added] = i;
      if (i === n && j === m) return traceBack(edits, added);
    }
  }
  return shared;
}
