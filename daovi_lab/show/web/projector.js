// Draws a panorama, flat or in perspective. A page may hold only a few WebGL contexts, so every
// canvas on it borrows the same one.

const VERTICES = `#version 300 es
out vec2 place;
void main() {
  place = vec2(gl_VertexID & 1, gl_VertexID >> 1) * 4.0 - 1.0;
  gl_Position = vec4(place.x, -place.y, 0, 1);
}`;

const PIXELS = `#version 300 es
precision highp float;
const float PI = 3.14159265;
const vec3 YELLOW = vec3(1.0, 0.84, 0.04);
uniform sampler2D left, right, hole;
uniform mat3 camera;
uniform vec2 span, pixel;  // span: the tangents of half the view, or zero for the flat panorama
uniform vec2 blur;  // the level of detail, left and right
uniform float wipe, tint, outline;
in vec2 place;
out vec4 colour;

vec2 lookup(vec2 at) {
  if (span.x == 0.0) return at / 2.0 + 0.5;
  vec3 ray = camera * vec3(at * span, 1);
  return vec2(atan(ray.x, ray.z + 1e-9) / (2.0 * PI), atan(ray.y, length(ray.xz)) / PI) + 0.5;
}
float hidden(vec2 at) { return smoothstep(0.3, 0.7, textureLod(hole, lookup(at), 0.0).r); }

void main() {
  bool isLeft = place.x < 2.0 * wipe - 1.0;
  vec2 uv = lookup(place);
  vec3 rgb = isLeft ? textureLod(left, uv, blur.x).rgb : textureLod(right, uv, blur.y).rgb;
  if (outline > 0.0 && isLeft) {
    vec2 x = vec2(pixel.x, 0), y = vec2(0, pixel.y);
    float here = hidden(place);
    float near = max(max(hidden(place + x), hidden(place - x)), max(hidden(place + y), hidden(place - y)));
    rgb = mix(rgb, YELLOW, max(tint * here, near - here));
  }
  colour = vec4(rgb, 1);
}`;

class Projector {
  static shared() {
    const known = (globalThis.daoviProjectors ??= new Map());
    if (!known.has(PIXELS) || known.get(PIXELS).gl.isContextLost()) known.set(PIXELS, new Projector());
    return known.get(PIXELS);
  }

  constructor() {
    const gl = (this.gl = document.createElement("canvas").getContext("webgl2", { antialias: false, alpha: false }));
    if (!gl) throw new Error("This browser has WebGL 2 switched off, so it cannot look round a panorama.");
    this.program = gl.createProgram();
    for (const [kind, source] of [[gl.VERTEX_SHADER, VERTICES], [gl.FRAGMENT_SHADER, PIXELS]]) {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    gl.useProgram(this.program);
    gl.pixelStorei(gl.UNPACK_ALIGNMENT, 1);
    this.loaded = ["left", "right", "hole"].map((name, slot) => {
      gl.activeTexture(gl.TEXTURE0 + slot);
      gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
      gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_WRAP_T, gl.CLAMP_TO_EDGE);
      gl.uniform1i(this.uniform(name), slot);
      return null;
    });
  }

  uniform(name) {
    return this.gl.getUniformLocation(this.program, name);
  }

  /** A source is a picture, or `{data, width, height}` with a byte a pixel. It must not change afterwards. */
  load(slot, source) {
    if (!source || this.loaded[slot] === source) return;
    const { gl } = this;
    gl.activeTexture(gl.TEXTURE0 + slot);
    const { data, width, height } = (this.loaded[slot] = source);
    if (data) gl.texImage2D(gl.TEXTURE_2D, 0, gl.R8, width, height, 0, gl.RED, gl.UNSIGNED_BYTE, data);
    else gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, gl.RGBA, gl.UNSIGNED_BYTE, source);
    const large = !data && width > 1024;
    if (large) gl.generateMipmap(gl.TEXTURE_2D);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, large ? gl.LINEAR_MIPMAP_LINEAR : gl.LINEAR);
  }

  draw(context, { left, right, hole, wipe, tint, camera, span }) {
    const [{ gl }, { width, height }] = [this, context.canvas];
    [left, right, hole].forEach((source, slot) => this.load(slot, source));
    if (gl.canvas.width < width) gl.canvas.width = width;
    if (gl.canvas.height < height) gl.canvas.height = height;
    gl.viewport(0, gl.canvas.height - height, width, height);
    gl.uniformMatrix3fv(this.uniform("camera"), false, camera.flat());
    gl.uniform2fv(this.uniform("span"), span);
    gl.uniform2f(this.uniform("pixel"), (3 * devicePixelRatio) / width, (3 * devicePixelRatio) / height);
    const blur = (source) => Math.log2((source.width / width) * (span[0] ? span[0] / Math.PI : 1)) - 0.5;
    gl.uniform2f(this.uniform("blur"), blur(left), blur(right ?? left));
    for (const [name, value] of Object.entries({ wipe: right ? wipe : 1, tint, outline: hole ? 1 : 0 })) {
      gl.uniform1f(this.uniform(name), value);
    }
    gl.drawArrays(gl.TRIANGLES, 0, 3);
    context.drawImage(gl.canvas, 0, 0, width, height, 0, 0, width, height);
  }
}
