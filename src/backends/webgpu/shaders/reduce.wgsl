// A team reduces one part of the items of one output. Packets lie along "column", which is a kept
// axis if `keeps_columns`, so that a team makes four outputs, and otherwise a reduced one.
//
// Extremes are found among keys: unsigned integers that order as the values do, with NaN on top.
// For argmax, `place` tells each element's position, and the least among the best wins.
#include "expression.wgsl"
#include "arithmetic.wgsl"
#let adds = kind == "sum" || kind == "mean"

#if adds
alias State = vec4<${type}>;
  #if kind == "mean"
fn state_of(values: vec4f) -> State { return values * bitcast<f32>(p.gain); }
  #else
fn state_of(values: vec4<${type}>) -> State { return values; }
  #end
fn value_of(state: State) -> vec4<${type}> { return state; }
fn merged(a: State, b: State) -> State { return a + b; }
#else
alias State = vec4u;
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
#end

#include "team_reduce.wgsl" name = "team_merged", type = "State", formula = "merged(a, b)"
#if kind == "argmax"
  #include "team_reduce.wgsl" name = "team_least", type = "vec4u", formula = "min(a, b)"
#end

fn run(group: u32, thread: u32) {
  let teammate = team_position(group, thread);
  let packets = packets_in(p.column_count);
  let output = teammate.team % p.outputs;
  let part = teammate.team / p.outputs;
#if keeps_columns
  let column = 4 * (output % packets);
  let count = p.column_count - column;
  let kept = plus(along_kept(output / packets), along_column(column));
#else
  let count = 1u;
  let kept = along_kept(output);
#end
  let origin = plus(kept, along_part(part));

  var state = State();
  var places = ~vec4u();
  let first = part * p.part_items;
  let end = select(0u, min(first + p.part_items, p.items), part < p.part_count);
  for (var item = first + teammate.member; item < end; item += teammate.members) {
#if keeps_columns
    let at = plus(origin, along_reduced(item));
    let are_real = vec4(true);
#else
    var line = 0u;
    if (p.reduced_count > 1) {
      line = item / packets;
    }
    let column = 4 * (item - line * packets);
    let at = plus(origin, plus(along_reduced(line), along_column(column)));
    let are_real = first_of_four(p.column_count - column);
#end
    let next = select(State(), state_of(evaluate(at, vec4f()).output0), are_real);
#if kind == "argmax"
    let next_places = select(~vec4u(), load4_place(at.place), are_real);
    let wins = (next > state) | ((next == state) & (next_places < places));
    places = select(places, next_places, wins);
#end
    state = merged(state, next);
  }

  var total = state;
#if !keeps_columns
  total = merged(total, total.yxwz);
  total = merged(total, total.zwxy);
#end
  total = team_merged(thread, total);
#if kind == "argmax"
  places = select(~vec4u(), places, state == total);
  #if !keeps_columns
  places = min(places, places.yxwz);
  places = min(places, places.zwxy);
  #end
  places = team_least(thread, places);
#end
  if (teammate.member != 0 || part >= p.part_count) {
    return;
  }

#if kind == "argmax"
  store4_winner(origin.winner, count, places);
#end
#if kind == "mean" && is_last
  store4_result(origin.result, count, total / bitcast<f32>(p.divisor));
#elif kind != "argmax" || !is_last
  store4_result(origin.result, count, value_of(total));
#end
}
