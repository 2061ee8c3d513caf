import { useEffect, useRef, useState } from "preact/hooks";
import { Field, Select } from "../ui.jsx";
import { paint, rasterised, showPixels } from "./ink.js";

const SIDE = 600;
const KEY_STEP = 0.05;
const MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const within = (at) => Math.min(1, Math.max(0, at));

export function Drawing({ model, send, sendRow }) {
  const [pad, seen] = [useRef(), useRef()];
  const [strokes, setStrokes] = useState([]);
  const [pen, setPen] = useState({ at: [0.5, 0.2], isDown: false });
  const [brightest, setBrightest] = useState(model.brightest ?? model.drawing.brightest);
  const isDragging = useRef(false);
  const { width, height } = model.drawing;

  useEffect(() => {
    const context = pad.current.getContext("2d");
    context.clearRect(0, 0, SIDE, SIDE);
    paint(context, strokes, (point) => point.map((at) => at * SIDE), SIDE / 14);
    const pixels = strokes.length ? rasterised(strokes, model.drawing) : Array(width * height).fill(0);
    showPixels(seen.current, pixels);
    if (!strokes.length) return send(null);
    const timer = setTimeout(() => {
      model.takesPhotos ? seen.current.toBlob(send) : sendRow(pixels.map((ink) => ink * brightest));
    }, 60);
    return () => clearTimeout(timer);
  }, [strokes, brightest]);

  const begin = (point) => setStrokes((old) => [...old, [point]]);
  const extend = (point) => setStrokes((old) => [...old.slice(0, -1), [...(old.at(-1) ?? []), point]]);
  const clear = () => (setStrokes([]), setPen({ ...pen, isDown: false }));
  function pointOf({ clientX, clientY }) {
    const box = pad.current.getBoundingClientRect();
    return [(clientX - box.left) / box.width, (clientY - box.top) / box.height].map(within);
  }
  function press(event) {
    pad.current.setPointerCapture(event.pointerId);
    isDragging.current = true;
    begin(pointOf(event));
  }
  function type(event) {
    if (event.key in MOVES) {
      const at = pen.at.map((place, axis) => within(place + KEY_STEP * MOVES[event.key][axis]));
      setPen({ ...pen, at });
      if (pen.isDown) extend(at);
    } else if (event.key === " " || event.key === "Enter") {
      setPen({ ...pen, isDown: !pen.isDown });
      if (!pen.isDown) begin(pen.at);
    } else if (event.key === "Backspace" || event.key === "Delete") clear();
    else return;
    event.preventDefault();
  }

  return (
    <div class="drawing">
      <div class="pad">
        <canvas
          ref={pad}
          width={SIDE}
          height={SIDE}
          tabindex="0"
          role="application"
          aria-label="Drawing pad"
          aria-describedby="pad-keys"
          onPointerDown={press}
          onPointerMove={(event) => isDragging.current && extend(pointOf(event))}
          onLostPointerCapture={() => (isDragging.current = false)}
          onKeyDown={type}
        />
        {!strokes.length && <span class="prompt">Draw here</span>}
        <span
          class={pen.isDown ? "pen down" : "pen"}
          style={{ left: `${100 * pen.at[0]}%`, top: `${100 * pen.at[1]}%` }}
        />
      </div>
      <div class="beside">
        <figure>
          <canvas ref={seen} width={width} height={height} />
          <figcaption class="quiet small">What the model sees</figcaption>
        </figure>
        {!model.takesPhotos && !model.brightest && (
          <Field label="White in its data">
            <Select options={[1, 16, 255].map((top) => [top, top])} value={brightest} onPick={setBrightest} />
          </Field>
        )}
        <button onClick={clear}>Clear</button>
        <p id="pad-keys" class="quiet small keys">
          With keys: arrows move the pen, <kbd>Space</kbd> lowers and lifts it.
        </p>
      </div>
    </div>
  );
}
