// Sine and cosine of any float. The built-in ones promise 2^-11, and only between -pi and pi.

/// The binary fraction of 2 / pi, after a word of zeros.
var<private> two_over_pi = array(
  0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u);

fn window_of_two_over_pi(start: u32) -> u32 {
  let shift = start % 32;
  return (two_over_pi[start / 32] << shift) | ((two_over_pi[start / 32 + 1] >> 1) >> (31 - shift));
}

/// sin(|x| + turns * pi / 2).
fn turned_sine(x: f32, turns: u32) -> f32 {
  // |x| * 2 / pi modulo 4, with 62 bits of fraction. Earlier bits of 2 / pi only add whole turns.
  let magnitude = magnitude_bits(x);
  let mantissa = (magnitude & 0x7fffffu) | 0x800000u;
  let start = max(magnitude >> 23, 120u) - 120;
  let fine = window_of_two_over_pi(start + 32);
  let high = mantissa * window_of_two_over_pi(start) + multiply_high(mantissa, fine);
  let nearest = (high + 0x20000000u) >> 30;
  let fraction = fma(f32(mantissa * fine), 0x1p-32f, f32(bitcast<i32>(high - (nearest << 30))));

  let is_small = abs(x) < 0.785;
  let r = select(opaque(fraction) * (1.5707963268 * 0x1p-30), abs(x), is_small);
  let quadrant = select(nearest, 0u, is_small) + turns;
  // Both to 7e-9 within an eighth of a turn.
  let z = r * r;
  let odd = fma(fma(fma(-0.00019515658, z, 0.008332167), z, -0.16666655) * z, r, r);
  let even = fma(fma(fma(fma(2.4388368e-05, z, -0.0013886743), z, 0.041666623), z, -0.5), z, 1.0);
  let result = bitcast<u32>(select(odd, even, (quadrant & 1) != 0)) ^ ((quadrant & 2) << 30);
  return select(not_a_number(), bitcast<f32>(result), is_finite(x));
}

fn sine(x: f32) -> f32 { return turned_sine(x, select(0u, 2u, is_negative(x))); }
fn cosine(x: f32) -> f32 { return turned_sine(x, 1); }
