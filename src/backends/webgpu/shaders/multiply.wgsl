// Statements that add the product of two tiles to the variables `sums`R_C, each a packet of row R.
// `lane` is the thread's, and `left` starts at slab `first_slab`. It is all unrolled, with every sum
// named: wgpu's guard against endless loops keeps a driver from unrolling, and arrays then go to
// memory, at a twentieth of the speed.
#for slab in depth / 4
  #for line in 4
{
    #for i in rows / 4
  let left${i} = ${left}[${first_slab} + ${slab}].lines[${line}][${i}][lane.x];
    #end
    #for j in columns / 4
  let right${j} = ${right}[${slab}].lines[${line}][${j}][lane.y];
      #for i in rows
  ${sums}${i}_${j} = fma(vec4f(left${i / 4}[${i % 4}]), right${j}, ${sums}${i}_${j});
      #end
    #end
}
  #end
#end
