// A window that slides over an image. Pairs are down, then across. Arithmetic wraps, so a position
// before the image is far past it, and a dilation may be negative.

struct Pixel {
  item: u32,
  place: vec2u,
}

fn stride() -> vec2u { return vec2u(p.stride_y, p.stride_x); }
fn padding() -> vec2u { return vec2u(p.padding_y, p.padding_x); }
fn dilation() -> vec2u { return vec2u(p.dilation_y, p.dilation_x); }
fn source_size() -> vec2u { return vec2u(p.source_y_count, p.source_x_count); }
fn result_size() -> vec2u { return vec2u(p.y_count, p.x_count); }

fn pixel_of(number: u32, size: vec2u) -> Pixel {
  let row = number / size.y;
  return Pixel(row / size.x, vec2u(row % size.x, number % size.y));
}

/// Where a tap of a window lies in the source.
fn position_of(window: vec2u, tap: vec2u) -> vec2u {
  return window * stride() - padding() + tap * dilation();
}

fn at_source(item: u32, place: vec2u) -> Offsets {
  return plus(along_item(item), plus(along_source_y(place.x), along_source_x(place.y)));
}

fn at_result(item: u32, place: vec2u) -> Offsets {
  return plus(along_item(item), plus(along_y(place.x), along_x(place.y)));
}
