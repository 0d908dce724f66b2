// Every name from the recording reaches the page as text, through `add`.
function add(parent, tag, className = "", text = "") {
  const child = parent.appendChild(document.createElement(tag));
  if (className) child.className = className;
  child.textContent = text;
  return child;
}

function addButton(parent, text, action, title = "") {
  const button = add(parent, "button", "", text);
  if (title) button.title = button.ariaLabel = title;
  button.addEventListener("click", action);
  return button;
}

function scaled(value, units, base, digits) {
  let unit = 0;
  while (Math.abs(value) >= base && unit < units.length - 1) {
    value /= base;
    unit++;
  }
  return Number(value.toPrecision(digits)) + units[unit];
}
const bytes = (value, digits = 3) => scaled(value, [" B", " kB", " MB", " GB", " TB"], 1000, digits);
const count = (value, digits = 3) => scaled(value, ["", "k", "M"], 1000, digits);

function time(seconds) {
  if (seconds < 120) return `${Number(seconds.toFixed(2))} s`;
  const whole = Math.round(seconds);
  const parts = [[Math.floor(whole / 3600), "h"], [Math.floor(whole / 60) % 60, "min"], [whole % 60, "s"]];
  return parts.filter(([amount]) => amount).map((part) => part.join(" ")).join(" ");
}

const ink = () => getComputedStyle(document.body).color;
const paper = () => getComputedStyle(document.body).backgroundColor;
