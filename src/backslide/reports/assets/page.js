// What both pages share. Text reaches the document only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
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

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target.type !== "search") {
    event.preventDefault();
    byId("search").focus();
  }
});
