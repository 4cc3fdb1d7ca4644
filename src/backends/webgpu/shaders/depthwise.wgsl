// A convolution in which each channel has one filter of its own, so there is no product to tile. A
// thread takes four channels of the image `a` and the weights `b` through the taps of one pixel.
//
// With `is_weight_gradient`, `a` is the result's gradient and `b` the image, and a thread takes
// four channels of one tap through one part of the pixels.
#include "apply.wgsl"
#include "window.wgsl"

fn tap_of(number: u32) -> vec2u { return vec2u(number / p.tap_x_count, number % p.tap_x_count); }

fn at_tap(tap: vec2u) -> Offsets { return plus(along_tap_y(tap.x), along_tap_x(tap.y)); }

#if is_weight_gradient
fn visit(number: u32, channels: Offsets, count: u32) {
  let taps = p.tap_y_count * p.tap_x_count;
  let tap = tap_of(number % taps);
  let part = number / taps;
  let first = part * p.part_depth;
  let end = min(first + p.part_depth, p.item_count * p.y_count * p.x_count);
  var sums = vec4f();
  for (var at = first; at < end; at++) {
    let pixel = pixel_of(at, result_size());
    let place = position_of(pixel.place, tap);
    var values = vec4f();
    if (all(place < source_size())) {
      values = load4_b(channels.b + at_source(pixel.item, place).b);
    }
    sums = fma(values, load4_a(channels.a + at_result(pixel.item, pixel.place).a), sums);
  }
  apply(plus(channels, plus(at_tap(tap), along_part(part))), count, sums);
}
#else
fn visit(number: u32, channels: Offsets, count: u32) {
  let pixel = pixel_of(number, result_size());
  var sums = vec4f();
  for (var at = 0u; at < p.tap_y_count * p.tap_x_count; at++) {
    let tap = tap_of(at);
    let place = position_of(pixel.place, tap);
    var values = vec4f();
    if (all(place < source_size())) {
      values = load4_a(channels.a + at_source(pixel.item, place).a);
    }
    sums = fma(values, load4_b(channels.b + at_tap(tap).b), sums);
  }
  apply(plus(channels, at_result(pixel.item, pixel.place)), count, sums);
}
#end

fn run(group: u32, thread: u32) {
  let number = group * ${threads} + thread;
  let packets = packets_in(p.column_count);
  if (number / packets < p.tasks) {
    let channel = number % packets * 4;
    visit(number / packets, along_column(channel), p.column_count - channel);
  }
}
