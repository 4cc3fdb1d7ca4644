// The state of reduce.wgsl for f32 and i32. Extremes are found among keys: unsigned integers that
// order as the values do, with NaN on top.
#if kind == "sum" || kind == "mean" || kind == "prod"
alias State = vec4<${type}>;
  #if kind == "mean"
fn state_of(values: vec4f) -> State { return values * bitcast<f32>(p.gain); }
  #else
fn state_of(values: vec4<${type}>) -> State { return values; }
  #end
fn value_of(state: State) -> vec4<${type}> { return state; }
  #if kind == "prod"
const identity = State(1);
fn merged(a: State, b: State) -> State { return a * b; }
  #else
const identity = State();
fn merged(a: State, b: State) -> State { return a + b; }
  #end
#else
alias State = vec4u;
const identity = State();
  #if kind == "min"
const inversion = State(0xffffffffu);
  #else
const inversion = State();
  #end

fn state_of(values: vec4<${type}>) -> State {
  #if type == "f32"
  let ranks = vec4i(rank_of(values.x), rank_of(values.y), rank_of(values.z), rank_of(values.w));
  let are_nan = abs(ranks) > vec4i(i32(infinity_bits));
  return select(bitcast<State>(ranks) ^ State(sign_bit) ^ inversion, ~State(), are_nan);
  #else
  return bitcast<State>(values) ^ State(sign_bit) ^ inversion;
  #end
}

fn value_of(state: State) -> vec4<${type}> {
  let ranks = bitcast<vec4i>(state ^ State(sign_bit) ^ inversion);
  #if type == "f32"
  let bits = bitcast<State>(abs(ranks)) | (bitcast<State>(ranks) & State(sign_bit));
  return bitcast<vec4f>(select(bits, State(0x7fc00000u), state == ~State()));
  #else
  return ranks;
  #end
}

fn merged(a: State, b: State) -> State { return max(a, b); }
fn beats(a: State, b: State) -> vec4<bool> { return a > b; }
fn ties(a: State, b: State) -> vec4<bool> { return a == b; }
#end

#include "team_reduce.wgsl" name = "team_merged", type = "State", formula = "merged(a, b)"

fn terms_of(results: Results, are_real: vec4<bool>) -> State {
  return select(identity, state_of(results.output0), are_real);
}

fn merged_across(state: State) -> State {
  let pairs = merged(state, state.yxwz);
  return merged(pairs, pairs.zwxy);
}

#if kind != "argmax" || !is_last
fn store_state(at: Offsets, count: u32, state: State) {
  #if kind == "mean" && is_last
  store4_result(at.result, count, state / bitcast<f32>(p.divisor));
  #else
  store4_result(at.result, count, value_of(state));
  #end
}
#end
