// A tree as an icicle that zooms, with the parts of the chosen branch listed below it.
// Only the branches that are wide enough to see are laid out, so the size of the tree hardly matters.
const TREE_TITLES = { holders: "Holders", stacks: "Traced stacks" };
const MOST_ROWS = { holders: 9, stacks: 24 };
const LEAST_SHARE = 0.003; // About three pixels.
const FIRST_PARTS = 6;
const MORE_PARTS = 100;
const GROUP_HUES = [28, 205, 135, 275, 50, 330, 175, 90];
const OWNER_HUES = { user: 28, library: 205, native: 135 };

function drawTree(tree, parent) {
  const children = tree.parents.map(() => []);
  tree.parents.forEach((above, index) => index && children[above].push(index));
  const label = (index) => tree.texts[tree.labels[index]].trim();
  const detail = (index) => tree.texts[tree.details[index]];
  const trailTo = (index) => (index ? [...trailTo(tree.parents[index]), index] : [0]);
  let measure = tree.measures[tree.first_measure];
  let focus = 0;
  const width = (index) => measure.widths[index] ?? Math.max(0, measure.values[index]);
  const amount = (of, index) => (of.is_gain && of.values[index] > 0 ? "+" : "") + (of.is_bytes ? bytes : count)(of.values[index]);

  const figure = add(parent, "figure", `tree ${tree.kind}`);
  const bar = add(figure, "div", "bar");
  add(bar, "h3", "", TREE_TITLES[tree.kind]);
  const choices = tree.measures.map((choice) => addButton(bar, choice.name, () => ((measure = choice), show(focus))));
  const trail = add(figure, "div", "trail");
  const icicle = Object.assign(add(figure, "div", "icicle"), { ariaHidden: true }); // The list says the same.
  const parts = add(figure, "table", "parts");
  add(figure, "figcaption", "hint", tree.caption);

  function zoomTo(index) {
    show(index);
    trail.lastChild.focus({ preventScroll: true });
  }
  function colour(index) {
    const group = children[0].indexOf(trailTo(index)[1]);
    const hue = tree.kind === "stacks" ? OWNER_HUES[detail(index)] : GROUP_HUES[group % GROUP_HUES.length];
    return hue === undefined ? "#c4cad1" : `hsl(${hue} 70% ${72 + (tree.labels[index] % 4) * 3}%)`;
  }

  function drawIcicle() {
    const least = Math.max(LEAST_SHARE * width(focus), 1);
    const visible = ({ index, depth }) =>
      depth + 1 < MOST_ROWS[tree.kind]
        ? children[index].filter((child) => width(child) >= least).map((child) => ({ index: child, depth: depth + 1 }))
        : [];
    const root = d3.hierarchy({ index: focus, depth: 0 }, visible);
    root.sum((branch) => visible(branch).reduce((rest, child) => rest - width(child.index), width(branch.index)));
    d3.partition().size([100, root.height + 1])(root.sort((a, b) => b.value - a.value));
    icicle.replaceChildren();
    icicle.style.height = `calc(${root.height + 1} * var(--row))`;
    for (const { data: { index }, x0, x1, depth } of root) {
      const text = `${label(index)}  ${amount(measure, index)}`;
      const target = depth ? index : Math.max(0, tree.parents[index]);
      const box = addButton(icicle, x1 - x0 > 3 ? text : "", () => zoomTo(target), `${text}\n${detail(index)}`);
      box.tabIndex = -1;
      Object.assign(box.style, { left: `${x0}%`, width: `${x1 - x0}%`, top: `calc(${depth} * var(--row))`, background: colour(index) });
    }
  }

  function drawParts(most) {
    const isAlike = (other) => other.name.endsWith("devices") === measure.name.endsWith("devices");
    const columns = tree.kind === "holders" ? tree.measures.filter(isAlike) : [measure];
    const ranked = children[focus].filter((index) => columns.some((of) => of.values[index])).sort((a, b) => width(b) - width(a));
    parts.replaceChildren();
    for (const index of [focus, ...ranked.slice(0, most)]) {
      const row = add(parts, "tr");
      const name = add(row, "td");
      if (index === focus) add(name, "code", "holder", expression());
      else addButton(name, label(index), () => zoomTo(index));
      add(name, "span", "hint", detail(index));
      for (const line of tree.kept_at[index] ?? []) add(add(name, "div", "", "Kept at "), "code", "", line);
      for (const of of columns) add(row, "td", "figure", amount(of, index)).title = of.name;
    }
    if (ranked.length > most) {
      const cell = Object.assign(add(add(parts, "tr"), "td"), { colSpan: columns.length + 1 });
      addButton(cell, `${(ranked.length - most).toLocaleString("en")} more`, () => {
        drawParts(most + MORE_PARTS);
        parts.querySelectorAll("button")[most].focus();
      });
    }
  }

  // A holder's path begins below the whole and the kind of root.
  function expression() {
    const steps = tree.kind === "holders" ? trailTo(focus).slice(2) : [];
    return steps.map((index) => tree.texts[tree.labels[index]]).join("") || label(focus);
  }

  function show(index) {
    focus = index;
    choices.forEach((button, place) => (button.ariaPressed = tree.measures[place] === measure));
    trail.replaceChildren();
    for (const step of trailTo(focus)) addButton(trail, label(step), () => zoomTo(step));
    drawIcicle();
    drawParts(FIRST_PARTS);
  }
  show(0);
}
