/// A thread's row and column among the lanes. Threads come in squares of four, so that two of them
/// share each load from either tile, which lets NVIDIA's cards serve half a warp at once.
fn lanes_of(thread: u32) -> vec2u {
  let square = thread / 4;
  return vec2u(square / ${column_lanes / 2} * 2 + thread / 2 % 2,
               square % ${column_lanes / 2} * 2 + thread % 2);
}
