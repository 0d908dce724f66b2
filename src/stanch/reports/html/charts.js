const COLOURS = ["#2f81f7", "#e8590c", "#2da44e", "#a371f7", "#1098ad"];
const MODEL_COLOUR = "#d6336c";
const RULES = { stroke: "#8883", width: 1 };

function scaled(value, units, base) {
  let unit = 0;
  while (Math.abs(value) >= base && unit < units.length - 1) {
    value /= base;
    unit++;
  }
  return Number(value.toPrecision(4)) + units[unit];
}
const bytes = (value) => scaled(value, [" B", " kB", " MB", " GB", " TB"], 1000);
const count = (value) => scaled(value, ["", "k", "M"], 1000);
const time = (value) => scaled(value, [" s", " min", " h"], 60);
const TIME_STEPS = [0.01, 0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 604800];

function markCollections(plot, seconds) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.fillStyle = "#888";
  for (const when of seconds) {
    const x = plot.valToPos(when, "x", true);
    if (x >= bbox.left && x <= bbox.left + bbox.width) ctx.fillRect(x, bbox.top, devicePixelRatio, 8 * devicePixelRatio);
  }
  ctx.restore();
}

function draw(chart, parent, isFirst) {
  const format = chart.is_bytes ? bytes : count;
  const axis = (show) => ({
    stroke: () => getComputedStyle(document.body).color,
    grid: RULES,
    ticks: RULES,
    values: (_, ticks) => ticks.map(show),
  });
  const legend = (show) => (_, value) => (value == null ? "" : show(value));
  const size = () => ({ width: parent.clientWidth, height: isFirst ? 260 : 140 });
  parent.appendChild(document.createElement("h3")).textContent = chart.title;
  const options = {
    ...size(),
    scales: { x: { time: false } },
    cursor: { sync: { key: parent.dataset.process } },
    axes: [{ ...axis(time), incrs: TIME_STEPS, space: 70 }, { ...axis(format), size: 70 }],
    series: [
      { label: "time", value: legend(time) },
      ...chart.lines.map((line, index) => ({
        label: line.name,
        stroke: line.is_model ? MODEL_COLOUR : COLOURS[index % COLOURS.length],
        dash: line.name === "forecast" ? [6, 5] : [],
        width: line.is_model ? 1 : 2,
        spanGaps: true,
        points: { show: false },
        value: legend(format),
      })),
    ],
    hooks: { draw: [(plot) => markCollections(plot, chart.collections)] },
  };
  const plot = new uPlot(options, [chart.seconds, ...chart.lines.map((line) => line.values)], parent);
  addEventListener("resize", () => parent.open && plot.setSize(size()));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw(false, true));
}

for (const section of document.querySelectorAll("details.process")) {
  const drawOnce = () => {
    if (!section.open || section.querySelector(".uplot")) return;
    CHARTS[section.dataset.process].forEach((chart, index) => draw(chart, section, index === 0));
  };
  section.addEventListener("toggle", drawOnce);
  drawOnce();
}
