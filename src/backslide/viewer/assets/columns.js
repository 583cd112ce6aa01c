// Runs side by side: the other categories, and the gate's test of a difference.
byId("all-categories")?.addEventListener("click", ({ target }) => {
  byId("other-categories").hidden = false;
  target.hidden = true;
});
for (const ask of document.querySelectorAll("button[data-run]")) {
  ask.addEventListener("click", async () => location.assign((await post("api/compare", { baseline: data.runs[0], run: ask.dataset.run })).url));
}
