// Draws the arrays of scene_view.py on a canvas, with an orthographic camera that orbits the z axis.
"use strict";
const UNITS_PER_RADIUS = 4096;
const RADIANS_PER_PIXEL = 0.008;
const KEY_STEP_RAD = 0.1;
const FRUSTUM_PATH = [1, 0, 2, 1, 4, 0, 3, 4, 3, 2];
const canvas = document.getElementById("scene");
const context = canvas.getContext("2d");
const decode = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
const frustums = new Int16Array(decode(canvas.dataset.frustums).buffer);
const points = new Int16Array(decode(canvas.dataset.points).buffer);
const colours = decode(canvas.dataset.colours);
const view = { azimuth: 0.6, elevation: 0.6, zoom: 1 };
let isDrawScheduled = false;

// Returns a function from an offset in a coordinate array to the canvas x, y and the depth.
function makeProjection(side) {
  const scale = (view.zoom * side) / 2 / UNITS_PER_RADIUS;
  const [cosAzimuth, cosElevation] = [view.azimuth, view.elevation].map(Math.cos);
  const [sinAzimuth, sinElevation] = [view.azimuth, view.elevation].map(Math.sin);
  return (array, offset) => {
    const right = array[offset] * cosAzimuth - array[offset + 1] * sinAzimuth;
    const forward = array[offset] * sinAzimuth + array[offset + 1] * cosAzimuth;
    const up = forward * sinElevation + array[offset + 2] * cosElevation;
    return [side / 2 + scale * right, side / 2 - scale * up, forward * cosElevation - array[offset + 2] * sinElevation];
  };
}

function drawPoints(project, side) {
  const image = context.createImageData(side, side);
  const depths = new Float32Array(side * side).fill(Infinity);
  const pointSize = Math.round(2 * devicePixelRatio);
  for (let offset = 0; offset < points.length; offset += 3) {
    const [x, y, depth] = project(points, offset).map(Math.round);
    if (Math.min(x, y) < 0 || Math.max(x, y) + pointSize > side) continue;
    for (let index = 0; index < pointSize * pointSize; index++) {
      const pixel = (y + Math.floor(index / pointSize)) * side + x + (index % pointSize);
      if (depth >= depths[pixel]) continue;
      depths[pixel] = depth;
      for (let channel = 0; channel < 3; channel++) image.data[4 * pixel + channel] = colours[offset + channel];
      image.data[4 * pixel + 3] = 255;
    }
  }
  context.putImageData(image, 0, 0);
}

function drawFrustums(project) {
  context.strokeStyle = "#56b4e9";
  context.lineWidth = devicePixelRatio;
  for (let offset = 0; offset < frustums.length; offset += 15) {
    context.beginPath();
    for (const vertex of FRUSTUM_PATH) context.lineTo(...project(frustums, offset + 3 * vertex).slice(0, 2));
    context.stroke();
  }
}

function draw() {
  isDrawScheduled = false;
  const side = Math.max(1, Math.round(canvas.clientWidth * devicePixelRatio));
  canvas.width = canvas.height = side;
  const project = makeProjection(side);
  drawPoints(project, side);
  drawFrustums(project);
}

function moveView(azimuthStep, elevationStep, zoomFactor) {
  view.azimuth += azimuthStep;
  view.elevation = Math.min(Math.max(view.elevation + elevationStep, -Math.PI / 2), Math.PI / 2);
  view.zoom = Math.min(Math.max(view.zoom * zoomFactor, 0.1), 20);
  if (!isDrawScheduled) requestAnimationFrame(draw);
  isDrawScheduled = true;
}

let lastPointerEvent = null;
canvas.addEventListener("pointerdown", (event) => {
  canvas.setPointerCapture(event.pointerId);
  lastPointerEvent = event;
});
canvas.addEventListener("lostpointercapture", () => (lastPointerEvent = null));
canvas.addEventListener("pointermove", (event) => {
  if (event.pointerId !== lastPointerEvent?.pointerId) return;
  const [x, y] = ["clientX", "clientY"].map((axis) => event[axis] - lastPointerEvent[axis]);
  lastPointerEvent = event;
  moveView(x * RADIANS_PER_PIXEL, y * RADIANS_PER_PIXEL, 1);
});
canvas.addEventListener("wheel", (event) => {
  if (document.activeElement !== canvas) return; // the page scrolls until the view is clicked
  event.preventDefault();
  moveView(0, 0, event.deltaY < 0 ? 1.1 : 1 / 1.1);
});
canvas.addEventListener("keydown", (event) => {
  const step = {
    ArrowLeft: [-KEY_STEP_RAD, 0, 1],
    ArrowRight: [KEY_STEP_RAD, 0, 1],
    ArrowUp: [0, -KEY_STEP_RAD, 1],
    ArrowDown: [0, KEY_STEP_RAD, 1],
    "+": [0, 0, 1.25],
    "-": [0, 0, 0.8],
  }[event.key];
  if (!step || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  moveView(...step);
});
new ResizeObserver(() => moveView(0, 0, 1)).observe(canvas);
draw();
