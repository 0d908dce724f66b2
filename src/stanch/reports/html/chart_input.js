// Zooming and reading a chart by button, key and touch. uPlot itself handles a drag of the mouse.
const KEY_STEPS = 50; // Presses of an arrow key that cross the chart.
const MOST_ZOOM = 1e5; // A second in a day.

function listenTo(plot, frame, bar, [first, last], speak) {
  const span = () => plot.scales.x.max - plot.scales.x.min;
  const isReading = () => plot.cursor.left >= 0;
  const centre = () => (isReading() ? plot.posToVal(plot.cursor.left, "x") : plot.scales.x.min + span() / 2);
  const point = (x) => plot.setCursor({ left: Math.max(0, plot.valToPos(x, "x")), top: 0 });

  // Show `width` of the axis, with `x` at `share` of the way across.
  function show(x, share, width) {
    width = Math.min(last - first, Math.max(width, (last - first) / MOST_ZOOM));
    const min = Math.max(first, Math.min(x - share * width, last - width));
    plot.batch(() => plot.setScale("x", { min, max: min + width }));
  }
  function zoom(factor) {
    const x = centre();
    show(x, (x - plot.scales.x.min) / span(), span() * factor);
    if (isReading()) point(x);
  }
  function read(x) {
    x = Math.max(first, Math.min(x, last));
    if (x < plot.scales.x.min || x > plot.scales.x.max) show(x, 0.5, span());
    point(x);
    speak();
  }

  const keys = {
    ArrowLeft: () => read(centre() - span() / KEY_STEPS),
    ArrowRight: () => read(centre() + span() / KEY_STEPS),
    Home: () => read(first),
    End: () => read(last),
    "+": () => zoom(1 / 2),
    "=": () => zoom(1 / 2),
    "-": () => zoom(2),
    0: () => zoom(Infinity),
  };
  frame.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  addButton(bar, "+", keys["+"], "Zoom in");
  addButton(bar, "−", keys["-"], "Zoom out");
  addButton(bar, "all", keys[0], "Show it all");
  plot.over.addEventListener("dblclick", keys[0]);

  // Each finger holds on to the place that it first touched. One moves the chart and reads it, and two zoom it.
  const fingers = new Map();
  const shareOf = (event) => {
    const box = plot.over.getBoundingClientRect();
    return (event.clientX - box.left) / box.width;
  };
  plot.over.addEventListener("pointerdown", (event) => {
    if (event.pointerType !== "touch") return;
    const share = shareOf(event);
    fingers.set(event.pointerId, { share, x: plot.scales.x.min + share * span() });
    point(fingers.get(event.pointerId).x);
  });
  plot.over.addEventListener("pointermove", (event) => {
    if (!fingers.has(event.pointerId)) return;
    fingers.get(event.pointerId).share = shareOf(event);
    const [one, other] = fingers.values();
    const width = other ? (other.x - one.x) / (other.share - one.share) : span();
    if (width > 0) show(one.x, one.share, width);
    point(plot.scales.x.min + one.share * span());
  });
  for (const type of ["pointerup", "pointercancel"]) {
    plot.over.addEventListener(type, (event) => fingers.delete(event.pointerId));
  }
}
