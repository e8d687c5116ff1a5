// A recipe's pixels, so that painting needs no kernel. It follows `masks/raster.py`, `masks/shapes.py`
// and `sphere.grow`, which make the holes that count; a test holds the two together.

const DABS_PER_RADIUS = 8;
const FARTHEST = 178;
const NUDGE = [1.3e-9, 0.7e-9, 2.1e-9];
const modulo = (value, period) => ((value % period) + period) % period;

class Raster {
  constructor(width, height, data = new Uint8Array(width * height)) {
    Object.assign(this, { width, height, data });
  }

  copy() {
    return new Raster(this.width, this.height, this.data.slice());
  }

  longitude(column) {
    return ((column + 0.5) * 360) / this.width - 180;
  }

  latitude(row) {
    return 90 - ((row + 0.5) * 180) / this.height;
  }

  nextColumn(lon) {
    return Math.ceil(((lon + 180) * this.width) / 360 - 0.5);
  }

  nextRow(lat) {
    return clamp(Math.ceil((0.5 - lat / 180) * this.height - 0.5), 0, this.height);
  }

  run(column, top, bottom, value) {
    const { data, width } = this;
    for (let at = top * width + modulo(column, width); at < bottom * width; at += width) data[at] = value;
  }

  cap(centre, radius, value) {
    const [lon, lat] = lonlat(centre);
    const [up, out, rim] = [Math.sin(lat * RAD), Math.cos(lat * RAD), Math.cos(radius * RAD)];
    const reach = Math.abs(lat) + radius < 90 ? Math.asin(Math.sin(radius * RAD) / out) / RAD : 180;
    for (let column = this.nextColumn(lon - reach); column < this.nextColumn(lon + reach); column++) {
      const ahead = out * Math.cos((this.longitude(column) - lon) * RAD);
      const middle = Math.atan2(up, ahead) / RAD;
      const half = Math.acos(Math.min(rim / Math.sqrt(up * up + ahead * ahead), 1)) / RAD;
      this.run(column, this.nextRow(middle + half), this.nextRow(middle - half), value);
    }
  }

  polygon(points, value) {
    const corners = points.map((point) => mix(point, 1, NUDGE, 1));
    const [farLon, farLat] = lonlat(corners.reduce((sum, corner) => mix(sum, 1, corner, -1), [...NUDGE].reverse()));
    const crossings = Array.from({ length: this.width }, () => []);
    let zenithInside = false;
    corners.forEach((corner, i) => {
      const ends = [corner, corners[(i + 1) % corners.length]];
      const [x, y, z] = cross(...ends);
      const [west, east] = (y > 0 ? ends : ends.reverse()).map((end) => lonlat(end)[0]);
      const latitude = (lon) =>
        Math.atan2((x * Math.sin(lon * RAD) + z * Math.cos(lon * RAD)) * Math.sign(y), Math.abs(y)) / RAD;
      const first = this.nextColumn(west);
      for (let column = first; column < first + modulo(this.nextColumn(east) - first, this.width); column++) {
        crossings[column % this.width].push(this.nextRow(latitude(this.longitude(column))));
      }
      const crossed = modulo(farLon - west, 360) < modulo(east - west, 360);
      if (crossed && latitude(farLon) > farLat) zenithInside = !zenithInside;
    });
    crossings.forEach((rows, column) => {
      const ends = [...(zenithInside ? [0] : []), ...rows.sort((a, b) => a - b), this.height];
      for (let i = 0; i + 1 < ends.length; i += 2) this.run(column, ends[i], ends[i + 1], value);
    });
  }

  /** Paint a shape of a region, whose `placing` comes from `placingAt`. */
  shape(shape, placing) {
    const [points, value] = [directionsOf(shape).map(placing.forward), shape.erase ? 0 : 255];
    if (!shape.radius) return this.polygon(points, value);
    const radius = Math.min(shape.radius * placing.scale, 90);
    for (const centre of along(points, radius / DABS_PER_RADIUS)) this.cap(centre, radius, value);
  }

  add({ data }) {
    for (let at = 0; at < data.length; at++) this.data[at] |= data[at];
  }

  /** Calls `visit(row, start, stop)` for each run of set pixels along a row. */
  runs(visit) {
    for (let row = 0; row < this.height; row++) {
      const line = this.data.subarray(row * this.width, (row + 1) * this.width);
      for (let start = line.indexOf(255), stop; start >= 0; start = line.indexOf(255, stop)) {
        stop = line.indexOf(0, start);
        if (stop < 0) stop = this.width;
        visit(row, start, stop);
      }
    }
  }

  grown(degrees) {
    const [{ width, height }, result, radius] = [this, this.copy(), degrees * (1 + 1e-6)];
    const rows = Math.floor((radius / 180) * height);
    this.runs((row, start, stop) => {
      for (let other = Math.max(row - rows, 0); other <= Math.min(row + rows, height - 1); other++) {
        const [a, b] = [this.latitude(row) * RAD, this.latitude(other) * RAD];
        const cosine = (Math.cos(radius * RAD) - Math.sin(a) * Math.sin(b)) / (Math.cos(a) * Math.cos(b));
        const reach = Math.floor((Math.acos(clamp(cosine, -1, 1)) / RAD / 360) * width + 1e-6);
        for (const turn of [-width, 0, width]) {
          const ends = [start - reach, stop + reach].map((end) => other * width + clamp(end + turn, 0, width));
          result.data.fill(255, ...ends);
        }
      }
    });
    return result;
  }

  /** The share of the sphere's area that is set. */
  coverage() {
    let area = 0;
    this.runs((row, start, stop) => (area += (stop - start) * Math.cos(this.latitude(row) * RAD)));
    return (area * Math.sin((90 / this.height) * RAD)) / this.width;
  }

  /** The direction of the middle of what is set. */
  middle() {
    let sum = [0, 0, 1e-9];
    this.runs((row, start, stop) => {
      const lat = this.latitude(row);
      for (let x = start; x < stop; x++) sum = mix(sum, 1, direction([this.longitude(x), lat]), Math.cos(lat * RAD));
    });
    return unit(sum);
  }
}

function directionsOf(shape) {
  if (shape.kind !== "box") return (shape.points ?? [shape.centre]).map(direction);
  const [x, y] = [shape.width, shape.height].map((side) => Math.tan((side / 2) * RAD));
  const at = axes(...shape.centre, shape.turn);
  return [[-x, -y, 1], [x, -y, 1], [x, y, 1], [-x, y, 1]].map((corner) => unit(outOf(at, corner)));
}

function poseAt(keyframes, frame) {
  const a = keyframes.findLast((each) => each.frame <= frame) ?? keyframes[0];
  const b = keyframes.find((each) => each.frame > frame) ?? a;
  const start = axes(...a.centre, a.turn);
  if (a === b) return { pose: start, scale: a.scale };
  const [share, end] = [(frame - a.frame) / (b.frame - a.frame), axes(...b.centre, b.turn)];
  const [towards, distance] = [bearing(start, end[2]), angle(start[2], end[2])];
  const track = compose(start, axes(0, 0, towards));
  const twist = bearing(compose(track, axes(distance, 0, -towards)), end[0]);
  const pose = compose(track, axes(share * distance, 0, share * twist - towards));
  return { pose, scale: a.scale + share * (b.scale - a.scale) };
}

/** How a region's directions map onto a frame, `forward` and `back`. */
function placingAt({ keyframes, anchor }, frame) {
  if (!keyframes.length) return { scale: 1, forward: (v) => v, back: (v) => v };
  const [{ pose, scale }, home] = [poseAt(keyframes, frame), axes(...(anchor ?? keyframes[0].centre))];
  const map = (from, factor, to) => (v) => {
    const away = Math.min(factor * angle(from[2], v), factor === 1 ? 180 : FARTHEST);
    return outOf(to, polar(away, bearing(from, v)));
  };
  return { pose, scale, forward: map(home, scale, pose), back: map(pose, 1 / scale, home) };
}

const isPresent = ({ first, last }, frame) => first <= frame && frame <= (last ?? Infinity);

/** Makes the holes of recipes. Regions never change once made, so each one's last pixels are kept. */
class Painter {
  constructor(width, height) {
    this.blank = () => new Raster(width, height);
    this.kept = new Map();
  }

  region(region, frame) {
    const moment = region.keyframes.length || region.track ? frame : 0;
    if (this.kept.get(region)?.moment !== moment) {
      const [raster, placing] = [this.blank(), placingAt(region, frame)];
      const track = region.prompts && region.track;
      const kinds = track ? [track.outlines, region.shadow === false ? null : track.shadows] : [];
      for (const numbers of kinds.flatMap((outlines) => outlines?.[frame - track.first] ?? [])) {
        raster.polygon(numbers.flatMap((lon, i) => (i % 2 ? [] : [direction([lon, numbers[i + 1]])])), 255);
      }
      for (const shape of region.shapes) raster.shape(shape, placing);
      this.kept.set(region, { moment, raster });
    }
    return this.kept.get(region).raster;
  }

  /** `draft` is `{index, shape}`, a shape still being drawn in the region of that index. */
  hole({ regions, grow }, drifters, frame, draft) {
    for (const region of this.kept.keys()) if (!regions.includes(region)) this.kept.delete(region);
    const hole = this.blank();
    for (const [index, region] of regions.entries()) {
      const isDrawnOn = draft?.index === index;
      if (!isPresent(region, frame) && !isDrawnOn) continue;
      let raster = this.region(region, frame);
      if (isDrawnOn) (raster = raster.copy()).shape(draft.shape, placingAt(region, frame));
      hole.add(raster);
    }
    for (let { outline, pose, step } of drifters) {
      for (let rest = frame; rest; rest >>= 1, step = compose(step, step)) if (rest & 1) pose = compose(pose, step);
      hole.polygon(outline.map((corner) => outOf(pose, corner)), 255);
    }
    return hole.grown(grow);
  }
}
