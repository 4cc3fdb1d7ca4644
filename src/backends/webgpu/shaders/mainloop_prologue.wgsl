// Statements that declare what the rounds of a tiled product keep: a thread's sums, and the stage of
// workgroup memory that holds the tiles to multiply.
#for i in rows
  #for j in columns / 4
var sum${i}_${j} = vec4f();
  #end
#end
var stage = 0u;
