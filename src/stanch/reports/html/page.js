// A section's data is parsed and drawn when it is first opened.
function drawOnce(section) {
  const source = section.querySelector("script");
  if (!source) return;
  source.remove();
  const { charts, trees } = JSON.parse(source.textContent);
  const leads = (chart) => chart.peak || chart.lines.some((line) => line.style === "account");
  for (const chart of charts.filter(leads)) drawChart(chart, section, extentOf(charts));
  for (const tree of trees) drawTree(tree, section);
  for (const chart of charts.filter((chart) => !leads(chart))) drawChart(chart, section, extentOf(charts));
}

function openLinked(hash) {
  const section = document.getElementById(hash.slice(1));
  if (!section?.matches(".process")) return;
  section.open = true;
  drawOnce(section);
}

async function copyFix(button) {
  const code = button.closest("tr").querySelector("pre");
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // A browser gives no clipboard to a page that came over plain HTTP.
    code.closest("details").open = true;
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

document.querySelectorAll("#fixes, .process[open]").forEach(drawOnce);
for (const section of document.querySelectorAll(".process")) {
  section.addEventListener("toggle", () => section.open && drawOnce(section));
}
for (const link of document.querySelectorAll("a")) link.addEventListener("click", () => openLinked(link.hash));
for (const button of document.querySelectorAll(".copy")) button.addEventListener("click", () => copyFix(button));
openLinked(location.hash);
