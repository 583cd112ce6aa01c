// The report's filters, charts and marked prompt changes.
const OUTCOME = 2, GRADES = 7;
const FILTERS = {
  worse: ["Worse", (item) => item.was != null && item.rate < item.was],
  broke: ["Firm and worse", (item) => item.firmness === "firm" && item.rate != null && item.rate < item.was],
  better: ["Better", (item) => item.was != null && item.rate > item.was],
  failing: ["Failing", (item) => item.rate != null && item.rate < 1],
  flaky: ["Flaky", (item) => item.rate > 0 && item.rate < 1],
  errors: ["Errors", (item) => item.now.some((sample) => !["pass", "fail"].includes(sample[OUTCOME]))],
  all: ["All", () => true],
};
const failedChecks = (item) => item.now.flatMap((sample) => sample[GRADES].filter((grade) => grade[1] === false).map((grade) => text(grade[0])));
const CONTROLS = { category: "category", check: "check", q: "search" }; // the address's names: the elements' ids
const terms = () => termsOf(byId("search").value);
const showList = paged(byId("list"), byId("more"), 25, (item) => caseRow(item, terms()));
const offered = Object.entries(FILTERS).filter(([name, [, test]]) => name === "all" || data.cases.some(test));
const firstFilter = ["worse", "errors", "failing", "all"].find((name) => offered.some(([other]) => other === name));

let lowered;
function matcher(term) {
  lowered ??= data.texts.map((one) => one.toLowerCase());
  const hits = lowered.map((one) => one.includes(term));
  const inSample = (sample) => searched(sample).some((number) => hits[number]);
  return (item) =>
    [item.id, item.category, item.firmness ?? "", ...item.labels].some((name) => name.toLowerCase().includes(term)) ||
    [item.inputs, item.expect, item.metadata].some((list) => list.some(([, value]) => hits[value])) ||
    item.now.some(inSample) ||
    item.before.some(inSample);
}

/** The cases in the chosen category that failed the chosen check, and that hold every term somewhere. */
function matching() {
  const category = byId("category").value, check = byId("check").value;
  const found = data.cases.filter((item) => (!category || item.category === category) && (!check || failedChecks(item).includes(check)));
  return terms().reduce((left, term) => left.filter(matcher(term)), found);
}

/** With `widen`, a search that finds nothing among the chosen cases goes on among all. `wanted` is a case to open. */
function filter(widen, wanted) {
  const found = matching();
  for (const input of byId("show").querySelectorAll("input")) {
    input.parentNode.lastChild.textContent = count(found.filter(FILTERS[input.value][1]).length);
  }
  const isChosen = (item) => FILTERS[chosen(byId("show"))][1](item);
  if (wanted ? !isChosen(wanted) : widen && found.length && !found.some(isChosen)) choose(byId("show"), "all");
  const shown = found.filter(isChosen);
  byId("count").textContent = `${count(shown.length)} of ${plural(data.cases.length, "case")}`;
  // A case beyond the list's first page is moved to its top, so that the others need not be drawn.
  const place = Math.max(0, shown.indexOf(wanted));
  showList(place < 25 ? shown : [wanted, ...shown.filter((item) => item !== wanted)]);
  const row = byId("list").children[place < 25 ? place : 0];
  if (row) row.open = true;
  return row;
}

/** Puts the filters, and a case that the reader opened, in the address. */
function remember(caseId) {
  const controls = Object.entries(CONTROLS).map(([name, id]) => [name, byId(id).value]);
  const show = chosen(byId("show"));
  byId("missing").hidden = true;
  writeAddress({ case: caseId, show: show !== firstFilter && show, ...Object.fromEntries(controls) });
}

/** Sets every filter from the address. Filters that would hide its case are dropped. */
function follow() {
  const state = readAddress();
  const wanted = data.cases.find((item) => item.id === state.case);
  const set = (values) => Object.entries(CONTROLS).forEach(([name, id]) => {
    byId(id).value = values[name] ?? "";
    if (byId(id).selectedIndex < 0) byId(id).value = "";
  });
  set(state);
  if (wanted && !matching().includes(wanted)) set({});
  choose(byId("show"), state.show, firstFilter);
  const row = filter(!state.show, wanted);
  byId("missing").hidden = Boolean(wanted || !state.case);
  byId("missing").textContent = `This page has no case "${state.case}". Hold-out cases are never listed.`;
  if (wanted) {
    row.firstChild.focus({ preventScroll: true });
    requestAnimationFrame(() => row.scrollIntoView());
  } else if (["case", "show", ...Object.keys(CONTROLS)].some((name) => state[name])) {
    byId("cases").scrollIntoView();
  }
}

function startFilters() {
  const change = (widen) => () => (filter(widen), remember());
  choices(byId("show"), offered.map(([name, [label]]) => [name, label, 0]), firstFilter, change(false));
  for (const [id, names] of [["category", data.cases.map((item) => item.category)], ["check", data.cases.flatMap(failedChecks)]]) {
    for (const name of [...new Set(names)].sort()) byId(id).append(new Option(name.slice(0, 80), name));
  }
  for (const id of Object.values(CONTROLS)) byId(id).addEventListener("input", change(true));
  byId("list").addEventListener("click", ({ target }) => {
    const row = target.closest(".case > summary")?.parentNode;
    if (row) remember(row.open ? null : row.dataset.case);
  });
  byId("categories").addEventListener("click", ({ target }) => {
    if (target.id === "all-categories") {
      byId("other-categories").hidden = false;
      target.hidden = true;
    } else if ("category" in target.dataset) {
      history.pushState(null, "", addressOf({ category: target.dataset.category }));
      follow();
      byId("category").focus({ preventScroll: true });
    }
  });
  addEventListener("hashchange", follow);
  follow();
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
