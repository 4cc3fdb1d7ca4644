// The state of reduce.wgsl for i64: the values themselves.
#include "i64.wgsl"

#if kind == "sum"
const neutral = Wide();
fn combined(a: Wide, b: Wide) -> Wide { return sum_of(a, b); }
#elif kind == "prod"
const neutral = Wide(1, 0);
fn combined(a: Wide, b: Wide) -> Wide { return multiply_i64(a, b); }
#elif kind == "min"
const neutral = Wide(0xffffffffu, 0x7fffffffu);
fn combined(a: Wide, b: Wide) -> Wide { return minimum_i64(a, b); }
#else
const neutral = Wide(0, sign_bit);
fn combined(a: Wide, b: Wide) -> Wide { return maximum_i64(a, b); }
#end

alias State = WidePacket;
const identity = State(neutral, neutral, neutral, neutral);

fn merged(a: State, b: State) -> State {
  return State(combined(a[0], b[0]), combined(a[1], b[1]), combined(a[2], b[2]),
               combined(a[3], b[3]));
}

fn beats(a: State, b: State) -> vec4<bool> {
  return vec4(less_i64(b[0], a[0]), less_i64(b[1], a[1]), less_i64(b[2], a[2]),
              less_i64(b[3], a[3]));
}

fn ties(a: State, b: State) -> vec4<bool> {
  return (low_words(a) == low_words(b)) & (high_words(a) == high_words(b));
}

// A team exchanges vectors, which hold two values each.
fn merged_pairs(a: vec4u, b: vec4u) -> vec4u {
  return vec4u(combined(a.xy, b.xy), combined(a.zw, b.zw));
}
#include "team_reduce.wgsl" name = "team_pairs", type = "vec4u", formula = "merged_pairs(a, b)"

fn team_merged(thread: u32, state: State) -> State {
  let first = team_pairs(thread, vec4u(state[0], state[1]));
#if keeps_columns
  let second = team_pairs(thread, vec4u(state[2], state[3]));
#else
  // All four were merged already.
  let second = first;
#end
  return State(first.xy, first.zw, second.xy, second.zw);
}

fn terms_of(results: Results, are_real: vec4<bool>) -> State {
  return joined(select(vec4u(neutral.x), results.output0, are_real),
                select(vec4u(neutral.y), results.output0_high, are_real));
}

fn merged_across(state: State) -> State {
  let total = combined(combined(state[0], state[1]), combined(state[2], state[3]));
  return State(total, total, total, total);
}

#if kind != "argmax" || !is_last
fn store_state(at: Offsets, count: u32, state: State) {
  store4_result(at.result, count, low_words(state));
  store4_result_high(at.result_high, count, high_words(state));
}
#end
