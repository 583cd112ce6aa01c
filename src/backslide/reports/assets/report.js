// The report's filters, charts and marked prompt changes.
const OUTCOME = 2, GRADES = 7;
const FILTERS = {
  worse: ["Worse", (item) => item.was != null && item.rate < item.was],
  better: ["Better", (item) => item.was != null && item.rate > item.was],
  failing: ["Failing", (item) => item.rate != null && item.rate < 1],
  flaky: ["Flaky", (item) => item.rate > 0 && item.rate < 1],
  errors: ["Errors", (item) => item.now.some((sample) => !["pass", "fail"].includes(sample[OUTCOME]))],
  all: ["All", () => true],
};
const failedChecks = (item) => item.now.flatMap((sample) => sample[GRADES].filter((grade) => grade[1] === false).map((grade) => text(grade[0])));
const showList = paged(byId("list"), byId("more"), 25, caseRow);

let lowered;
function matcher(words) {
  lowered ??= data.texts.map((one) => one.toLowerCase());
  const hits = lowered.map((one) => one.includes(words));
  const inSample = ([, , , output, error, , , grades, calls]) =>
    hits[output] || hits[error] || grades.some((grade) => hits[grade[3]]) || calls.some((call) => hits[call[5]]);
  return (item) =>
    [item.id, item.category, ...item.labels].some((name) => name.toLowerCase().includes(words)) ||
    [item.inputs, item.expect, item.metadata].some((list) => list.some(([, value]) => hits[value])) ||
    item.now.some(inSample) ||
    item.before.some(inSample);
}

function matching() {
  const category = byId("category").value, check = byId("check").value;
  const words = byId("search").value.trim().toLowerCase();
  const found = data.cases.filter((item) => (!category || item.category === category) && (!check || failedChecks(item).includes(check)));
  return words ? found.filter(matcher(words)) : found;
}

/** With `widen`, a search that finds nothing among the chosen cases goes on among all. */
function filter(widen) {
  const found = matching();
  for (const input of byId("show").querySelectorAll("input")) {
    input.parentNode.lastChild.textContent = count(found.filter(FILTERS[input.value][1]).length);
  }
  if (widen && found.length && !found.some(FILTERS[chosen(byId("show"))][1])) byId("show").querySelector("[value=all]").checked = true;
  const shown = found.filter(FILTERS[chosen(byId("show"))][1]);
  byId("count").textContent = `${count(shown.length)} of ${plural(data.cases.length, "case")}`;
  showList(shown);
  if (shown.length) byId("list").firstChild.open = true;
}

function startFilters() {
  const offered = Object.entries(FILTERS).filter(([name, [, test]]) => name === "all" || data.cases.some(test));
  const first = ["worse", "errors", "failing", "all"].find((name) => offered.some(([other]) => other === name));
  choices(byId("show"), offered.map(([name, [label]]) => [name, label, 0]), first, () => filter(false));
  for (const [id, names] of [["category", data.cases.map((item) => item.category)], ["check", data.cases.flatMap(failedChecks)]]) {
    for (const name of [...new Set(names)].sort()) byId(id).append(new Option(name.slice(0, 80), name));
  }
  for (const id of ["category", "check", "search"]) byId(id).addEventListener("input", () => filter(true));
  byId("categories").addEventListener("click", ({ target }) => {
    if (target.id === "all-categories") {
      byId("other-categories").hidden = false;
      target.hidden = true;
    } else if ("category" in target.dataset) {
      byId("category").value = target.dataset.category;
      filter(true);
      byId("category").focus({ preventScroll: true });
      byId("cases").scrollIntoView();
    }
  });
  filter(false);
}

function markPromptEdits() {
  for (const first of document.querySelectorAll(".diff :not(.removed) + .removed, .diff .removed:first-child")) {
    const removed = [];
    let line = first;
    for (; line?.className === "removed"; line = line.nextElementSibling) removed.push(line);
    for (const old of removed) {
      if (line?.className !== "added") break;
      marked(old.textContent, line.textContent).forEach((nodes, place) => (place ? line : old).replaceChildren(...nodes));
      line = line.nextElementSibling;
    }
  }
}

function drawSpread(parent) {
  const spread = data.spreads[parent.dataset.spread];
  if (!spread) return;
  const format = parent.dataset.spread === "cost_usd" ? dollars : duration;
  const sides = [["Baseline", spread.before, "was"], ["This run", spread.now, "accent"]].filter(([, shares]) => shares);
  const series = sides.map(([label, , tone], place) => ({
    label,
    width: 0,
    fill: colour(tone),
    points: { show: false },
    paths: uPlot.paths.bars(sides.length > 1 ? { align: place ? 1 : -1, size: [0.42, 24] } : { size: [0.84, 48] }),
    value: (_, share) => (share == null ? "" : percent(share)),
  }));
  const edge = (place) => (place in spread.edges ? format(spread.edges[place]) : "");
  chart(parent, "The share of samples in each range", {
    height: 160,
    scales: { x: { time: false, range: [0, spread.edges.length] }, y: { range: (_, low, high) => [0, high] } },
    axes: [
      axis({ size: 26, space: 64, incrs: [1, 2, 3, 4, 5, 10], grid: { show: false }, values: (_, places) => places.map(edge) }),
      axis({ size: 44, values: (_, shares) => shares.map(percent) }),
    ],
    series: [{ label: "Share of samples", value: (_, place) => (place == null ? "" : `from ${edge(place - 0.5)}`) }, ...series],
  }, [spread.edges.map((_, place) => place + 0.5), ...sides.map(([, shares]) => shares)]);
}

startFilters();
markPromptEdits();
document.querySelectorAll("[data-spread]").forEach(drawSpread);
