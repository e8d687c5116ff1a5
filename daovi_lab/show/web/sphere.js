// Directions and rotations, by the conventions of `sphere/coordinates.py`. Angles are degrees.
// A rotation is its three axes [right, down, forward].

const RAD = Math.PI / 180;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const wrap = (degrees) => degrees - 360 * Math.round(degrees / 360);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const mix = (a, p, b, q) => a.map((value, i) => p * value + q * b[i]);
const unit = (v) => mix(v, 1 / (Math.hypot(...v) || 1), v, 0);
const angle = (a, b) => Math.atan2(Math.hypot(...cross(a, b)), dot(a, b)) / RAD;

const direction = ([lon, lat]) => {
  const radius = Math.cos(lat * RAD);
  return [radius * Math.sin(lon * RAD), -Math.sin(lat * RAD), radius * Math.cos(lon * RAD)];
};
const lonlat = ([x, y, z]) => [Math.atan2(x, z) / RAD, Math.atan2(-y, Math.hypot(x, z)) / RAD];

const into = (rotation, v) => rotation.map((axis) => dot(axis, v));
const outOf = (rotation, v) => mix(mix(rotation[0], v[0], rotation[1], v[1]), 1, rotation[2], v[2]);
const compose = (outer, inner) => inner.map((axis) => outOf(outer, axis));

function axes(yaw, pitch = 0, roll = 0) {
  const right = direction([yaw + 90, 0]);
  const down = direction([yaw, pitch - 90]);
  const [c, s] = [Math.cos(roll * RAD), Math.sin(roll * RAD)];
  return [mix(right, c, down, s), mix(right, -s, down, c), direction([yaw, pitch])];
}

/** How far `v` lies clockwise from the right of a rotation. */
function bearing(rotation, v) {
  const [x, y] = into(rotation, v);
  return Math.atan2(y, x) / RAD;
}

/** The direction that is `away` from the forward one, at a bearing. */
function polar(away, towards) {
  const radius = Math.sin(away * RAD);
  return [radius * Math.cos(towards * RAD), radius * Math.sin(towards * RAD), Math.cos(away * RAD)];
}

/** Points along the great circles through `points`, at most `step` apart. */
function along(points, step) {
  const result = [];
  for (let i = 0; i + 1 < points.length; i++) {
    const whole = angle(points[i], points[i + 1]);
    const [count, sine] = [Math.ceil(whole / step), (share) => Math.sin(share * whole * RAD)];
    for (let k = 0; k < count; k++) {
      result.push(mix(points[i], sine(1 - k / count) / sine(1), points[i + 1], sine(k / count) / sine(1)));
    }
  }
  return [...result, points.at(-1)];
}

function circle(centre, radius) {
  const at = axes(...lonlat(centre));
  return Array.from({ length: 49 }, (_, i) => outOf(at, polar(radius, 7.5 * i)));
}
