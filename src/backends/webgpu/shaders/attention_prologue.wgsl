// Statements that declare what a thread keeps for the tile of queries that starts at `corner`.
let lane = lanes_of(thread);
// Each of these is for four queries. A total is only of this thread's keys until the end.
#for g in rows / 4
let query${g} = corner + 4 * (lane.x + ${g * row_lanes});
var row_maxima${g} = vec4f(minus_infinity());
var totals${g} = vec4f();
#end
#for v in value_tiles
  #for i in rows
var sum${v}_${i}_0 = vec4f();
  #end
#end
