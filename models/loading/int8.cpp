#include "loading/int8.hpp"

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include <tenslet/interop.hpp>
#include <tenslet/math.hpp>
#include <tenslet/ops.hpp>

namespace tenslet::models {

QuantizedWeight quantize_per_channel(const Tensor& weight) {
  // A block of q8_0 is a float16 scale, and then its codes.
  constexpr std::int64_t scale_bytes = 2;
  constexpr std::int64_t group = 32;
  constexpr std::int64_t largest_code = 127;
  const std::int64_t rows = weight.size(0);
  const std::int64_t groups = weight.size(1) / group;

  const Tensor values = weight.to(float32);
  const Tensor scales = (max(abs(values), 1, true) / largest_code).to(float16).contiguous();
  const Tensor steps = scales.to(float32);
  const Tensor rounded = round(values * where(steps == 0, 0, 1 / steps));
  const Tensor codes = clamp(rounded, -largest_code, largest_code).to(int8).contiguous();

  const SharedView scale_memory = lend(scales);
  const SharedView code_memory = lend(codes);
  const auto* all_scales = static_cast<const std::byte*>(scale_memory.data);
  const auto* all_codes = static_cast<const std::byte*>(code_memory.data);
  std::vector<std::byte> blocks(rows * groups * (scale_bytes + group));
  for (std::int64_t at = 0; at < rows * groups; ++at) {
    std::byte* block = blocks.data() + at * (scale_bytes + group);
    std::memcpy(block, all_scales + at / groups * scale_bytes, scale_bytes);
    std::memcpy(block + scale_bytes, all_codes + at * group, group);
  }
  return from_gguf_blocks(from_bytes(blocks, {rows, groups * (scale_bytes + group)}, uint8, "cpu"),
                          WeightFormat::q8_0);
}

}  // namespace tenslet::models
