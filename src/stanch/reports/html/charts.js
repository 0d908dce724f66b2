const LINE_COLOURS = ["#2f81f7", "#e8590c", "#2da44e", "#a371f7", "#1098ad", "#bf8700", "#d6336c", "#8d6e63", "#74b816", "#5c7cfa"];
// From the top down, where the fastest growth is.
const ACCOUNT_COLOURS = ["#f0883e", "#e3b341", "#56b870", "#39b5c4", "#b083f0", "#e77fb3", "#a98467"];
const REST_COLOUR = "#9aa4af";
const MODEL_COLOUR = "#d6336c";
const RULES = { stroke: "#8883", width: 1 };
const TIME_STEPS = [0.01, 0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 604800, 6048000];
const WHOLE_STEPS = Array.from({ length: 15 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat();

// The height of a line at `x`, between its points. Outside them it has none.
function heightAt({ xs }, ys, x) {
  const after = xs.findIndex((other) => other >= x);
  if (after <= 0) return xs[0] === x ? ys[0] : null;
  return ys[after - 1] + ((ys[after] - ys[after - 1]) * (x - xs[after - 1])) / (xs[after] - xs[after - 1]);
}

// What the legend says of a line at `x`: a meter's last reading, and an account's size in the nearest snapshot.
function readingAt(line, x) {
  if (line.style === "model") return x === null ? null : heightAt(line, line.ys, x);
  if (x === null) return line.style === "account" || line.endsInLegend ? line.ys.at(-1) : null;
  if (line.style !== "account") return x > line.xs.at(-1) ? null : line.ys[line.xs.findLastIndex((other) => other <= x)];
  const distances = line.xs.map((other) => Math.abs(other - x));
  return line.ys[distances.indexOf(Math.min(...distances))];
}

function styledLines(chart) {
  const ofStyle = (style) => chart.lines.filter((line) => line.style === style);
  const accounts = ofStyle("account").reverse();
  return chart.lines.map((line) => {
    const colours = {
      meter: LINE_COLOURS[ofStyle("meter").indexOf(line) % LINE_COLOURS.length],
      account: line === accounts.at(-1) && accounts[1] ? REST_COLOUR : ACCOUNT_COLOURS[accounts.indexOf(line)],
      model: line.name === "limit" ? "#c2272d" : MODEL_COLOUR,
      untreated: "#888",
    };
    return { ...line, colour: colours[line.style], isShown: true, endsInLegend: chart.is_by_step };
  });
}

// Put each account that is shown on those before it, and return uPlot's columns.
function stack(lines) {
  const below = new Map();
  for (const line of lines) {
    const isStacked = line.style === "account";
    line.tops = isStacked ? line.ys.map((y, index) => (below.get(line.xs[index]) ?? 0) + (line.isShown ? y : 0)) : line.ys;
    if (isStacked) line.xs.forEach((x, index) => below.set(x, line.tops[index]));
  }
  return uPlot.join(lines.map((line) => [line.xs, line.tops]));
}

// uPlot would leave out a line that crosses the view without a point in it.
function heightsInView(chart, lines, { min, max }) {
  const shown = lines.filter((line) => line.isShown);
  const heights = shown.flatMap((line) => [
    ...line.tops.filter((_, index) => line.xs[index] >= min && line.xs[index] <= max),
    ...[min, max].map((x) => heightAt(line, line.tops, x)).filter((height) => height !== null),
  ]);
  if (chart.peak && chart.peak[0] >= min && chart.peak[0] <= max) heights.push(chart.peak[1]);
  if (!heights.length || shown.some((line) => line.style === "account")) heights.push(0);
  const [low, high] = [heights.reduce((a, b) => Math.min(a, b)), heights.reduce((a, b) => Math.max(a, b))];
  const room = Math.max(1, 0.12 * (high - low));
  return [low < 0 ? low - room / 4 : Math.max(0, low - room / 4), high + room];
}

// The charts of one section share their axis, so that they line up.
function extentOf(charts) {
  const xs = charts.flatMap((chart) => chart.lines.flatMap((line) => [line.xs[0], line.xs.at(-1), chart.end ?? line.xs[0]]));
  const first = Math.min(...xs);
  return [first, Math.max(...xs, first + TIME_STEPS[0])];
}

function drawLegend(figure, chart, lines, toggle) {
  const legend = add(figure, "div", "legend");
  const place = add(legend, "span", "place");
  const accounts = lines.filter((line) => line.style === "account").reverse();
  for (const line of [...lines.filter((line) => line.style !== "account"), ...accounts]) {
    const button = addButton(legend, "", () => {
      button.ariaPressed = line.isShown = !line.isShown;
      toggle(line);
    });
    button.className = line.style;
    button.ariaPressed = true;
    add(button, "i").style.setProperty("--colour", line.colour);
    button.append(line.name);
    line.readout = add(button, "span", "value");
  }
  const keys = [["own", "stanch at work", chart.own_intervals], ["collections", "full collection", chart.collections]];
  for (const [className, name, marks] of keys) {
    if (marks.length && chart.peak) add(add(legend, "span", className), "i").after(name);
  }
  return place;
}

function drawChart(chart, parent, extent) {
  const lines = styledLines(chart);
  const amount = chart.is_bytes ? bytes : count;
  const along = chart.is_by_step ? (x) => `step ${Math.round(x).toLocaleString("en")}` : time;
  const figure = add(parent, "figure", "chart");
  const bar = add(figure, "div", "bar");
  add(bar, "h3", "", chart.title);
  const frame = Object.assign(add(figure, "div", "plot"), { tabIndex: 0, role: "application" });
  frame.ariaLabel = [chart.title, chart.peak_label, chart.peak && chart.ending, "Arrow keys read it"].filter(Boolean).join(". ");
  const place = drawLegend(figure, chart, lines, (line) => {
    const { min, max } = plot.scales.x;
    plot.batch(() => {
      plot.setData(stack(lines), false);
      if (line.style !== "account") plot.setSeries(lines.indexOf(line) + 1, { show: line.isShown });
      plot.setScale("x", { min, max });
    });
  });
  const spoken = Object.assign(add(figure, "div", "spoken"), { ariaLive: "polite" });
  if (chart.caption) add(figure, "figcaption", "hint", chart.caption);

  function readOut({ cursor, posToVal }) {
    const x = cursor.left >= 0 ? posToVal(cursor.left, "x") : null;
    place.textContent = x === null ? "" : along(x);
    place.hidden = x === null;
    for (const line of lines) {
      const value = readingAt(line, x);
      line.readout.textContent = value == null ? "" : amount(value, x === null ? 3 : 4);
    }
  }
  function speak() {
    const read = lines.filter((line) => line.isShown && line.readout.textContent);
    spoken.textContent = [place.textContent, ...read.map((line) => `${line.name} ${line.readout.textContent}`)].join(", ");
  }

  const isTall = lines.some((line) => line.style !== "meter") || chart.peak;
  const size = () => ({ width: frame.clientWidth, height: isTall ? 280 : 150 });
  const axis = (show, options) => ({ stroke: ink, grid: RULES, ticks: RULES, values: (_, ticks) => ticks.map(show), ...options });
  const accounts = lines.flatMap((line, index) => (line.style === "account" ? [index + 1] : []));
  const options = {
    ...size(),
    padding: [18, 24, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, bind: { dblclick: () => null } },
    scales: {
      x: { time: false, min: extent[0], max: extent[1] },
      y: { range: (plot) => heightsInView(chart, lines, plot.scales.x.min == null ? { min: extent[0], max: extent[1] } : plot.scales.x) },
    },
    axes: [
      axis((x) => along(x), { incrs: chart.is_by_step ? WHOLE_STEPS : TIME_STEPS, space: 90, size: 32 }),
      axis((y) => amount(y, 5), { incrs: WHOLE_STEPS, size: 72 }),
    ],
    series: [
      {},
      ...lines.map((line) => ({
        stroke: line.colour,
        fill: line.style === "account" ? line.colour + "80" : undefined,
        width: { meter: 2, account: 0, model: 1.5, untreated: 3 }[line.style],
        dash: line.style === "untreated" || (line.style === "model" && line.name !== "fit") ? [6, 5] : [],
        spanGaps: true,
        points: { show: line.xs.length === 1 && line.style !== "account" },
      })),
    ],
    bands: accounts.slice(1).map((upper, index) => ({ series: [upper, accounts[index]] })),
    hooks: {
      draw: [(plot) => markSnapshots(plot, lines), (plot) => markEvents(plot, chart)],
      setCursor: [readOut],
      setScale: [({ scales }) => (frame.dataset.view = `${scales.x.min} ${scales.x.max}`)],
      ready: [readOut],
    },
  };
  const plot = new uPlot(options, stack(lines), frame);
  listenTo(plot, frame, bar, extent, speak);
  new ResizeObserver(() => frame.clientWidth && frame.clientWidth !== plot.width && plot.setSize(size())).observe(frame);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw(false, true));
}
