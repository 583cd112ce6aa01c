// What all pages share. Text reaches the document only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
/** A text, from itself or from its number among the page's texts. */
const text = (packed) => (typeof packed === "number" ? data.texts[packed] : (packed ?? null));
const byId = (id) => document.getElementById(id);

/** An element from "tag.class.class", and its children, of which null and false are skipped. */
function make(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...children.flat(2).filter((child) => child != null && child !== false));
  return element;
}

const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const rounded = (number) => number.toLocaleString("en", { maximumSignificantDigits: number < 100 ? 2 : 3 });
const dollars = (amount) => (amount == null ? "unknown" : `$${rounded(amount)}`);
const duration = (ms) => (ms == null ? "-" : ms >= 1000 ? `${rounded(ms / 1000)} s` : `${rounded(ms)} ms`);

function percent(rate) {
  if (rate == null) return "-";
  const whole = Math.round(rate * 100);
  return whole === 0 && rate > 1e-9 ? "<1%" : whole === 100 && rate < 1 - 1e-9 ? ">99%" : `${whole}%`;
}

/** Radio buttons, from [value, label, count]. */
function choices(group, options, chosen, onChange) {
  for (const [value, label, number] of options) {
    const input = Object.assign(make("input"), { type: "radio", name: group.id, value, checked: value === chosen });
    group.append(make("label", input, label, number != null && make("small", count(number))));
  }
  group.addEventListener("change", onChange);
}
const chosen = (group) => group.querySelector(":checked").value;
function choose(group, value, otherwise) {
  const inputs = [...group.querySelectorAll("input")];
  (inputs.find((input) => input.value === value) ?? inputs.find((input) => input.value === otherwise)).checked = true;
}

/** The names and values after the address's #, as in #case=refund-3&q=late. A plus sign stays one. */
const readAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")));
const addressOf = (state) => `#${Object.entries(state).filter(([, value]) => value).map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&")}`;
const writeAddress = (state) => history.replaceState(null, "", addressOf(state));

/** A search's lower-case terms: its words, and its phrases in quotes. */
const termsOf = (search) => Array.from(search.toLowerCase().matchAll(/"([^"]+)"|[^\s"]+/g), (found) => found[1] ?? found[0]);

/** Marks each term in an element's text, even across the elements of a marked difference. */
function markTerms(element, terms) {
  if (!terms.length) return;
  const pattern = new RegExp(terms.map((term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|"), "giu");
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  const hits = Array.from(element.textContent.matchAll(pattern), (hit) => [hit.index, hit.index + hit[0].length]).slice(0, 200);
  let start = 0;
  for (const node of nodes) {
    const { length } = node;
    for (const [from, to] of hits.filter(([from, to]) => from < start + length && to > start).reverse()) {
      const part = node.splitText(Math.max(0, from - start));
      part.splitText(Math.min(part.length, to - Math.max(from, start)));
      part.replaceWith(make("mark", part.data));
    }
    start += length;
  }
}

/** JSON on several lines, with its strings' escapes read. Other text stays as it is, and so do all numbers. */
function readable(whole, indent = "") {
  if (!/^\s*[[{]/.test(whole ?? "")) return whole;
  const shortened = whole.includes("[… shortened");
  try {
    if (!shortened) JSON.parse(whole);
    else if (!/^\s*\[?\s*[[{]\s*"/.test(whole)) return whole;
  } catch {
    return whole;
  }
  if (!/[{\\]/.test(whole) && whole.length <= 80) return whole;
  const line = (step) => `\n${(indent = " ".repeat(Math.max(0, indent.length + step)))}`;
  return whole.trim().replace(/"(?:[^"\\]|\\.)*"|"[^]*|\[… shortened[^]*|\{\s*\}|\[\s*\]|[[\]{},:]|\s+/g, (token) => {
    if (token.length > 1 && token[0] === '"') {
      try {
        return `"${readable(JSON.parse(token), indent).replace(/\n(?! )/g, `\n${indent}`)}"`;
      } catch {
        return token;
      }
    }
    if (token === "{" || token === "[") return token + line(2);
    if (token === "}" || token === "]") return line(-2) + token;
    return token === "," ? token + line(0) : token === ":" ? ": " : token.trim();
  });
}

/** Shows a long list a page at a time. Gives the function that replaces the list. */
function paged(parent, button, size, draw) {
  let items = [];
  function more() {
    const shown = parent.children.length;
    parent.append(...items.slice(shown, shown + size).map(draw));
    button.hidden = parent.children.length >= items.length;
    return parent.children[shown];
  }
  button.addEventListener("click", () => more()?.querySelector("summary")?.focus());
  return (list) => {
    items = list;
    parent.replaceChildren();
    more();
  };
}

/** Wraps a function whose answers may come late. An answer is null if a later call has been made meanwhile. */
function latestOnly(ask) {
  let calls = 0;
  return async (...values) => {
    const own = ++calls;
    const answer = await ask(...values);
    return own === calls ? answer : null;
  };
}

/** Calls `action` on a key, unless the reader is typing or a dialog is open. */
function onKey(key, action) {
  document.addEventListener("keydown", (event) => {
    const busy = event.target.matches("input[type=search], input[type=text], textarea, select") || document.querySelector("dialog[open]");
    if (event.key !== key || busy || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}

const colour = (name, alpha = "") => () => getComputedStyle(document.body).getPropertyValue(`--${name}`) + alpha;
const axis = (settings) => ({
  stroke: colour("soft"),
  font: `11px ${getComputedStyle(document.body).fontFamily}`,
  grid: { stroke: colour("line"), width: 1 },
  ticks: { show: false },
  ...settings,
});

/** A chart that follows its parent's width and the colour scheme. */
function chart(parent, label, settings, series) {
  const plot = new uPlot({ width: 300, cursor: { y: false, drag: { x: false }, points: { show: false } }, ...settings }, series, parent);
  Object.assign(plot.ctx.canvas, { role: "img", ariaLabel: label });
  const resize = () => plot.setSize({ width: parent.clientWidth, height: settings.height });
  new ResizeObserver(() => parent.isConnected && requestAnimationFrame(resize)).observe(parent);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => parent.isConnected && plot.redraw());
  return plot;
}

onKey("/", () => byId("search")?.focus());
