// Pooling and its gradient. A thread writes four channels of one pixel. The `task` "choose" notes
// which tap of each window is its maximum. The "gradient" gathers: each pixel of the source adds up
// the windows that cover it, in a fixed order.
#include "window.wgsl"

fn taps_before(edge: vec2u, window: vec2u) -> vec2u {
  let distance = vec2u(max(vec2i(edge - position_of(window, vec2u())), vec2i()));
  return min(vec2u(p.taps_y, p.taps_x), (distance + dilation() - 1) / dilation());
}

/// How many taps a mean divides by.
fn counted(window: vec2u) -> f32 {
#if counts_padding
  let taps = taps_before(source_size() + padding(), window);
#else
  let taps = taps_before(source_size(), window) - taps_before(vec2u(), window);
#end
  return f32(taps.x * taps.y);
}

fn tap_of(number: u32) -> vec2u { return vec2u(number / p.taps_x, number % p.taps_x); }

#if task == "gradient"
fn visit(pixel: Pixel, channels: Offsets, count: u32) {
  var sums = vec4f();
  for (var tap = 0u; tap < p.taps_y * p.taps_x; tap++) {
    let reach = pixel.place + padding() - tap_of(tap) * dilation();
    let window = reach / stride();
    if (all(vec2i(reach) >= vec2i()) && all(window * stride() == reach) &&
        all(window < result_size())) {
      let at = plus(channels, at_result(pixel.item, window));
      let shares = load4_gradient(at.gradient);
  #if is_max
      sums += select(vec4f(), shares, load4_chosen(at.chosen) == vec4(i32(tap)));
  #else
      sums += shares / counted(window);
  #end
    }
  }
  store4_output(channels.output + at_source(pixel.item, pixel.place).output, count, sums);
}
#else
fn wins(value: f32, best: f32) -> bool {
  return is_nan(value) | (!is_nan(best) & (rank_of(value) > rank_of(best)));
}

fn visit(pixel: Pixel, channels: Offsets, count: u32) {
  var folded = vec4f();
  var chosen = vec4(-1);
  for (var tap = 0u; tap < p.taps_y * p.taps_x; tap++) {
    let place = position_of(pixel.place, tap_of(tap));
    if (all(place < source_size())) {
      let values = load4_source(channels.source + at_source(pixel.item, place).source);
  #if is_max
      let is_better = (chosen < vec4i()) | vec4(wins(values.x, folded.x), wins(values.y, folded.y),
                                                wins(values.z, folded.z), wins(values.w, folded.w));
      folded = select(folded, values, is_better);
      chosen = select(chosen, vec4(i32(tap)), is_better);
  #else
      folded += values * bitcast<f32>(p.gain);
  #end
    }
  }
  let at = plus(channels, at_result(pixel.item, pixel.place));
  #if task == "choose"
  store4_chosen(at.chosen, count, chosen);
  #elif is_max
  store4_output(at.output, count, folded);
  #else
  store4_output(at.output, count, folded / (counted(pixel.place) * bitcast<f32>(p.gain)));
  #end
}
#end

fn run(group: u32, thread: u32) {
#if task == "gradient"
  let size = source_size();
#else
  let size = result_size();
#end
  let number = group * ${threads} + thread;
  let packets = packets_in(p.column_count);
  let pixels = p.item_count * size.x * size.y;
  if (number < packets * pixels) {
#if is_channels_last
    let pixel = number / packets;
    let channel = number % packets * 4;
#else
    let pixel = number % pixels;
    let channel = number / pixels * 4;
#end
    visit(pixel_of(pixel, size), along_column(channel), p.column_count - channel);
  }
}
