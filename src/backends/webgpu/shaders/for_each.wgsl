// Runs an expression on several items, each of which has bindings of its own. A workgroup takes
// `rounds` packets for each thread, all of one item. Only the loads and stores are written out for each
// item, so there is one copy of the expression. With `sums`, a workgroup leaves its share of each.
#for i in inputs
var<private> input${i}: vec4<${input${i}_0.type}>;
#end
#include "expression.wgsl"
#if sums
  #let sum_count = (results + 3) / 4
  #include "workgroup_sums.wgsl"
#end

fn load_lists(item: u32, at: u32) {
  switch (item) {
#for item in items
    case ${item}u: {
  #for i in inputs - tables
      input${tables + i} = load4_input${tables + i}_${item}(at);
  #end
    }
#end
    default: {}
  }
}

#if !sums
fn store_lists(item: u32, at: u32, count: u32, results: Results) {
  switch (item) {
  #for item in items
    case ${item}u: {
    #for i in results
      store4_output${i}_${item}(at, count, results.output${i});
    #end
    }
  #end
    default: {}
  }
}
#end

fn run(group: u32, thread: u32) {
  // The item's place here, its number, its first workgroup and its size.
  var own = vec4u();
#for item in items
  own = select(own, vec4u(${item}, p.number${item}, p.first${item}, p.size${item}), group >= p.first${item});
#end
#for i in tables
  input${i} = vec4(load_input${i}_0(own.y * p.pitch${i}));
#end

#if sums
  var totals: array<vec4f, ${sum_count}>;
#end
  let first = (group - own.z) * ${4 * threads * rounds};
  for (var at = first + 4 * thread; at < min(first + ${4 * threads * rounds}, own.w); at += ${4 * threads}) {
    load_lists(own.x, at);
    let results = evaluate(Offsets(), vec4f());
#if sums
  #for i in results
    let terms${i} = select(vec4f(), results.output${i}, first_of_four(own.w - at));
    totals[${i / 4}][${i % 4}] += (terms${i}.x + terms${i}.y) + (terms${i}.z + terms${i}.w);
  #end
#else
    store_lists(own.x, at, own.w - at, results);
#end
  }

#if sums
  #for i in sum_count
  put_term(${i}, thread, totals[${i}]);
  #end
  workgroupBarrier();
  add_terms(thread);
  workgroupBarrier();
  var share = group - own.z;
  #for item in items
  share += select(0u, p.share${item}, own.x == ${item});
  #end
  if (thread < ${sum_count}) {
    store4_shares(4 * (share * ${sum_count} + thread), 4, total_of(thread));
  }
#end
}
