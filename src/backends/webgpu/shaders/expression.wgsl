// A printed expression: `evaluate(at, given)` loads a packet of each input, and returns `Results`.
// `given` stands for input 0 where that is no operand, but a matrix product.
#for library in libraries
  #include library
#end

${expression}
