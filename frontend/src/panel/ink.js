// A stroke is a list of [x, y], each from 0 to 1.

const FINENESS = 8;
const LEAST_FRAMED_SIDE = 16;
const LEAST_EXTENT = 0.15; // a dot is not to be blown up to fill the picture

export function paint(context, strokes, place, width) {
  Object.assign(context, { lineWidth: width, lineCap: "round", lineJoin: "round", strokeStyle: "#fff" });
  for (const stroke of strokes) {
    context.beginPath();
    const [x, y] = place(stroke[0]);
    context.moveTo(x - 0.01, y); // a line of no length would leave no dot
    for (const point of stroke) context.lineTo(...place(point));
    context.stroke();
  }
}

/**
 * Pixels from 0 to 1, laid out as the well-known sets of digits are, wherever and however large the strokes
 * were drawn. MNIST's fill 20 of 28 pixels around their centre of mass, and scikit-learn's the whole height.
 */
export function rasterised(strokes, { width, height }) {
  const isFramed = Math.min(width, height) >= LEAST_FRAMED_SIDE;
  const pen = height * (isFramed ? 0.095 : 0.17);
  const room = isFramed ? [(width * 20) / 28, (height * 20) / 28] : [width * 0.7, height];
  const ranges = [0, 1].map((axis) => {
    const values = strokes.flat().map((point) => point[axis]);
    return [Math.min(...values), Math.max(...values)];
  });
  const scales = ranges.map(([low, high], axis) => (room[axis] - pen) / Math.max(high - low, LEAST_EXTENT));
  const zoom = isFramed ? [0, 1].fill(Math.min(...scales)) : [Math.min(...scales), scales[1]];

  function drawnAround(centre) {
    const context = new OffscreenCanvas(width * FINENESS, height * FINENESS).getContext("2d");
    const middle = (axis) => (ranges[axis][0] + ranges[axis][1]) / 2;
    const place = (point) =>
      point.map((at, axis) => FINENESS * (centre[axis] + (at - middle(axis)) * zoom[axis]));
    paint(context, strokes, place, pen * FINENESS);
    const { data } = context.getImageData(0, 0, width * FINENESS, height * FINENESS);
    const pixels = Array(width * height).fill(0);
    for (let at = 0; at < data.length / 4; at++) {
      const [row, column] = [at / (width * FINENESS), at % (width * FINENESS)].map((fine) =>
        Math.floor(fine / FINENESS),
      );
      pixels[row * width + column] += data[4 * at + 3];
    }
    return pixels.map((sum) => sum / 255 / FINENESS ** 2);
  }

  const pixels = drawnAround([width / 2, height / 2]);
  if (!isFramed) return pixels;
  const weighted = (measure) => pixels.reduce((sum, ink, at) => sum + ink * measure(at), 0);
  const [x, y] = [(at) => at % width, (at) => Math.floor(at / width)].map(
    (place) => weighted(place) / weighted(() => 1),
  );
  return drawnAround([width - x, height - y]);
}

export function showPixels(canvas, pixels) {
  const bytes = Uint8ClampedArray.from(pixels.flatMap((ink) => [255 * ink, 255 * ink, 255 * ink, 255]));
  canvas.getContext("2d").putImageData(new ImageData(bytes, canvas.width), 0, 0);
}
