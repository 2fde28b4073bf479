// The viewer's client. status.py defines the messages that it receives, and commands.py those that it sends.
"use strict";

const STATE_COLORS = { tracking: "#46e65a", coasting: "#ffbe28", lost: "#ff7a7a" };
const CHART_FRAME_COUNT = 300;
const DRAG_THRESHOLDS = { mouse: 4, pen: 6, touch: 10 }; // CSS pixels of movement that turn a click into a drag

const getElement = (id) => document.getElementById(id);
const videoCanvas = getElement("video");
const socket = new WebSocket(new URL("websocket", location.href).href.replace(/^http/, "ws"));
const targetCards = new Map(); // target ID -> { element, samples: [[frameIndex, confidence], ...] }

let currentStatus = null; // the status on screen
let currentImage = null; // its ImageBitmap
let deferredStatus = null; // a live source's status that arrived while the display was frozen
let drag = null; // { startEvent, startPoint, endPoint, hasMoved }; points are in frame pixels
let correctedTargetId = null; // the target that the next selection reinitializes
let isPaused = false; // by the Pause button; a drag also suspends playback
let isDisconnected = false;

// WebSocket

function sendText(text) {
  if (socket.readyState === WebSocket.OPEN) socket.send(text);
}

function sendCommand(type, fields) {
  sendText(JSON.stringify({ type, ...fields }));
}

function requestStatus() {
  sendText("next");
}

async function decodeStatus(buffer) {
  const jsonEnd = 4 + new DataView(buffer).getUint32(0);
  const status = JSON.parse(new TextDecoder().decode(buffer.slice(4, jsonEnd)));
  if (buffer.byteLength > jsonEnd) status.image = await createImageBitmap(new Blob([buffer.slice(jsonEnd)]));
  return status;
}

function applyStatus(status) {
  // A live source cannot be paused, so only the display freezes, and tracking continues.
  if (status.is_live && (drag || isPaused) && !status.summary) {
    deferredStatus = status;
    return;
  }
  if (status.image) {
    currentImage?.close();
    currentImage = status.image;
  }
  // Another client may have paused or resumed the file.
  if (!status.is_live && !drag && status.is_paused !== currentStatus?.is_paused) isPaused = status.is_paused;
  currentStatus = status;
  deferredStatus = null;
  updateTargetCards();
  updatePacedCheckbox();
  renderPage();
  requestStatus();
}

// Suspends playback while the viewer is paused or a drag is in progress, and resumes it otherwise.
function syncPlayback() {
  if (!currentStatus.is_live) sendCommand("set_paused", { value: isPaused || drag !== null });
  else if (deferredStatus) applyStatus(deferredStatus);
  renderPage();
}

let statusQueue = Promise.resolve(); // decoding is asynchronous; chaining preserves the message order
socket.binaryType = "arraybuffer";
socket.onopen = requestStatus;
socket.onmessage = ({ data }) => {
  if (typeof data === "string") getElement("error").textContent = data;
  else statusQueue = statusQueue.then(() => decodeStatus(data)).then(applyStatus);
};
socket.onclose = () =>
  statusQueue.then(() => {
    isDisconnected = true;
    renderPage();
  });

// Rendering

// Returns the canvas bounds, and the scale and offset of the letterboxed frame in it, in CSS pixels.
function computeViewport() {
  const [width, height] = currentStatus.frame_size;
  const bounds = videoCanvas.getBoundingClientRect();
  const scale = Math.min(bounds.width / width, bounds.height / height);
  return { bounds, scale, left: (bounds.width - width * scale) / 2, top: (bounds.height - height * scale) / 2 };
}

function drawTarget(context, target, scale) {
  const [x, y, width, height] = target.box.map((value) => value * scale);
  context.strokeStyle = context.fillStyle = STATE_COLORS[target.state];
  context.setLineDash(target.state === "coasting" ? [6, 4] : []);
  context.strokeRect(x, y, width, height);
  context.fillRect(x - 1, y - 18, context.measureText(target.id).width + 10, 18);
  context.fillStyle = "#000";
  context.fillText(target.id, x + 4, y - 4);
}

function drawDragRectangle(context, scale) {
  const [x0, y0, x1, y1] = [...drag.startPoint, ...drag.endPoint].map((value) => value * scale);
  context.setLineDash([]);
  context.strokeStyle = "#fff";
  context.strokeRect(x0, y0, x1 - x0, y1 - y0);
}

function drawVideo() {
  const { bounds, scale, left, top } = computeViewport();
  const [width, height] = currentStatus.frame_size;
  videoCanvas.width = bounds.width * devicePixelRatio;
  videoCanvas.height = bounds.height * devicePixelRatio;
  const context = videoCanvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.translate(left, top);
  context.drawImage(currentImage, 0, 0, width * scale, height * scale);
  context.font = "bold 13px system-ui, sans-serif";
  context.lineWidth = 2;
  for (const target of currentStatus.targets) {
    if (target.state !== "lost") drawTarget(context, target, scale);
  }
  if (drag?.hasMoved) drawDragRectangle(context, scale);
}

function drawConfidenceChart(canvas, samples, color) {
  const context = canvas.getContext("2d");
  context.clearRect(0, 0, canvas.width, canvas.height);
  context.beginPath();
  for (const [frameIndex, confidence] of samples) {
    const age = currentStatus.frame_index - frameIndex;
    context.lineTo(canvas.width * (1 - age / CHART_FRAME_COUNT), 4 + (1 - confidence) * (canvas.height - 8));
  }
  context.lineWidth = 3;
  context.strokeStyle = color;
  context.stroke();
}

function renderTargetCard(target) {
  const { element, samples } = targetCards.get(target.id);
  const color = STATE_COLORS[target.state];
  element.querySelector(".state").textContent = target.state;
  element.querySelector(".state").style.color = color;
  element.querySelector(".confidence").textContent = `confidence ${target.confidence.toFixed(2)}`;
  element.querySelector(".correct").setAttribute("aria-pressed", correctedTargetId === target.id);
  drawConfidenceChart(element.querySelector("canvas"), samples, color);
}

function formatHint() {
  if (currentStatus?.summary) return `Finished: ${currentStatus.summary}.`;
  if (isDisconnected) return "The connection to lo-track is closed.";
  if (correctedTargetId !== null) return `Drag a new box around target ${correctedTargetId}, or click it.`;
  return `Drag a box around ${currentStatus.targets.length ? "another" : "the"} target, or click it.`;
}

function formatFrameIndex(status) {
  if (status.is_live) return `${status.frame_index} (${status.dropped_count} dropped)`;
  return status.frame_count ? `${status.frame_index} of ${status.frame_count}` : `${status.frame_index}`;
}

function formatFrameRate(status) {
  const isPlaying = status.is_live || !status.is_paused;
  return status.frame_rate && isPlaying ? `${status.frame_rate.toFixed(1)} fps` : "–";
}

function renderPage() {
  getElement("hint").textContent = formatHint();
  for (const control of document.querySelectorAll("button, input")) control.disabled = isDisconnected;
  if (!currentStatus) return;
  getElement("pause").textContent = isPaused ? "Resume" : "Pause";
  getElement("paced-label").hidden = currentStatus.is_live;
  getElement("frame-index").textContent = formatFrameIndex(currentStatus);
  getElement("time").textContent = `${currentStatus.time.toFixed(2)} s`;
  getElement("frame-rate").textContent = formatFrameRate(currentStatus);
  getElement("latency").textContent = `${Math.round(1000 * currentStatus.latency)} ms`;
  currentStatus.targets.forEach(renderTargetCard);
  drawVideo();
}

// Sidebar

function addTargetCard(targetId) {
  const element = getElement("target-card").content.firstElementChild.cloneNode(true);
  element.querySelector(".name").textContent = `#${targetId}`;
  element.querySelector(".remove").onclick = () => sendCommand("remove_target", { target_id: targetId });
  element.querySelector(".correct").onclick = () => {
    correctedTargetId = correctedTargetId === targetId ? null : targetId;
    renderPage();
  };
  getElement("targets").append(element);
  targetCards.set(targetId, { element, samples: [] });
}

function removeTargetCard(targetId) {
  targetCards.get(targetId).element.remove();
  targetCards.delete(targetId);
  if (correctedTargetId === targetId) correctedTargetId = null;
}

function updateTargetCards() {
  const targetIds = new Set(currentStatus.targets.map((target) => target.id));
  for (const targetId of targetCards.keys()) {
    if (!targetIds.has(targetId)) removeTargetCard(targetId);
  }
  for (const targetId of targetIds) {
    if (!targetCards.has(targetId)) addTargetCard(targetId);
    const card = targetCards.get(targetId);
    const newSamples = currentStatus.confidence_history
      .filter(([, confidences]) => targetId in confidences)
      .map(([frameIndex, confidences]) => [frameIndex, confidences[targetId]]);
    card.samples = card.samples.concat(newSamples).slice(-CHART_FRAME_COUNT);
  }
}

// defaultChecked holds the server's last value, so that a status sent before a click does not undo the click.
function updatePacedCheckbox() {
  const checkbox = getElement("paced");
  if (currentStatus.is_paced !== checkbox.defaultChecked) {
    checkbox.checked = checkbox.defaultChecked = currentStatus.is_paced;
  }
}

// Pointer and keyboard input

// Returns the event's position in frame pixels, which may be outside the frame.
function getFramePoint(event) {
  const { bounds, scale, left, top } = computeViewport();
  return [(event.clientX - bounds.left - left) / scale, (event.clientY - bounds.top - top) / scale];
}

function getClampedFramePoint(event) {
  return getFramePoint(event).map((value, axis) => Math.min(Math.max(value, 0), currentStatus.frame_size[axis]));
}

function endDrag() {
  drag = null;
  syncPlayback();
}

videoCanvas.onpointerdown = (event) => {
  if (!currentStatus || isDisconnected || drag || event.button !== 0) return;
  videoCanvas.setPointerCapture(event.pointerId);
  drag = { startEvent: event, startPoint: getClampedFramePoint(event), endPoint: null, hasMoved: false };
  getElement("error").textContent = "";
  syncPlayback();
};

videoCanvas.onpointermove = (event) => {
  if (drag?.startEvent.pointerId !== event.pointerId) return;
  const distance = Math.hypot(event.clientX - drag.startEvent.clientX, event.clientY - drag.startEvent.clientY);
  drag.hasMoved ||= distance > (DRAG_THRESHOLDS[event.pointerType] ?? DRAG_THRESHOLDS.mouse);
  drag.endPoint = getClampedFramePoint(event);
  renderPage();
};

videoCanvas.onpointerup = (event) => {
  if (drag?.startEvent.pointerId !== event.pointerId) return;
  sendCommand("select_target", {
    coordinates: drag.hasMoved ? [...drag.startPoint, ...getClampedFramePoint(event)] : getFramePoint(drag.startEvent),
    frame_index: currentStatus.frame_index,
    target_id: correctedTargetId,
  });
  correctedTargetId = null;
  endDrag();
};

videoCanvas.onpointercancel = () => drag && endDrag();

getElement("pause").onclick = () => {
  isPaused = !isPaused;
  syncPlayback();
};

getElement("paced").onchange = (event) => sendCommand("set_paced", { value: event.target.checked });

document.onkeydown = (event) => {
  if (event.key === " " && event.target === document.body) getElement("pause").click();
  if (event.key === "Escape" && currentStatus) {
    correctedTargetId = null;
    endDrag();
  }
};

new ResizeObserver(() => currentStatus && renderPage()).observe(videoCanvas);
