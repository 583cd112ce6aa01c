// One case across runs. Each row opens on its run's samples, beside those of the run before.
for (const row of document.querySelectorAll(".case")) {
  drawOnOpening(row, () => get("api/columns/one", { case: data.case, run: [row.dataset.before || null, row.dataset.run] }));
}
document.querySelector(".case")?.setAttribute("open", "");
