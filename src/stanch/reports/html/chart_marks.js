// What is drawn on a chart besides its lines. Positions are in the canvas's pixels.
function inPlot(plot, paint) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, 0, bbox.width, bbox.top + bbox.height);
  ctx.clip();
  paint(ctx, bbox, (x) => plot.valToPos(x, "x", true), (y) => plot.valToPos(y, "y", true), devicePixelRatio);
  ctx.restore();
}

function markSnapshots(plot, lines) {
  inPlot(plot, (ctx, _, across, down, pixel) => {
    for (const line of lines.filter((line) => line.style === "account" && line.isShown)) {
      ctx.fillStyle = line.colour;
      line.xs.forEach((x, index) => {
        const top = down(line.tops[index]);
        ctx.fillRect(across(x) - 4 * pixel, top, 8 * pixel, down(line.tops[index] - line.ys[index]) - top);
      });
    }
  });
}

function markEvents(plot, chart) {
  inPlot(plot, (ctx, box, across, down, pixel) => {
    ctx.fillStyle = "#8883";
    for (const [start, end] of chart.own_intervals) {
      ctx.fillRect(across(start), box.top, Math.max(2 * pixel, across(end) - across(start)), box.height);
    }
    ctx.fillStyle = "#888";
    for (const x of chart.collections) ctx.fillRect(across(x), box.top, pixel, 8 * pixel);

    ctx.font = `${12 * pixel}px system-ui, sans-serif`;
    ctx.textAlign = "right";
    ctx.textBaseline = "bottom";
    ctx.lineWidth = 3 * pixel;
    ctx.lineJoin = "round";
    ctx.strokeStyle = paper();
    ctx.fillStyle = ink();
    const label = (text, x, y) => {
      if (x < box.left - 1 || x > box.left + box.width + 1) return;
      const right = Math.max(x - 6 * pixel, box.left + ctx.measureText(text).width);
      ctx.strokeText(text, right, y);
      ctx.fillText(text, right, y);
    };
    if (chart.end !== null) {
      ctx.fillRect(across(chart.end) - pixel, 0, pixel, box.top + box.height);
      label(chart.ending, across(chart.end), box.top - 2 * pixel);
    }
    if (chart.peak) {
      const [x, y] = [across(chart.peak[0]), down(chart.peak[1])];
      ctx.beginPath();
      ctx.arc(x, y, 4 * pixel, 0, 2 * Math.PI);
      ctx.fill();
      label(chart.peak_label, x, y - 3 * pixel);
    }
  });
}
