// A team reduces one part of the items of one output. Packets lie along "column", which is a kept
// axis if `keeps_columns`, so that a team makes four outputs, and otherwise a reduced one.
//
// A `State` holds four running results, and the file that defines it says how they are merged. For
// argmax, `place` tells each element's position, and the least among the best wins.
#include "expression.wgsl"
#include "arithmetic.wgsl"
#if type == "i64"
  #include "reduce_state_i64.wgsl"
#else
  #include "reduce_state.wgsl"
#end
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

  var state = identity;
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
    let next = terms_of(evaluate(at, vec4f()), are_real);
#if kind == "argmax"
    let next_places = select(~vec4u(), load4_place(at.place), are_real);
    let wins = beats(next, state) | (ties(next, state) & (next_places < places));
    places = select(places, next_places, wins);
#end
    state = merged(state, next);
  }

#if keeps_columns
  let total = team_merged(thread, state);
#else
  let total = team_merged(thread, merged_across(state));
#end
#if kind == "argmax"
  places = select(~vec4u(), places, ties(state, total));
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
#if kind != "argmax" || !is_last
  store_state(origin, count, total);
#end
}
