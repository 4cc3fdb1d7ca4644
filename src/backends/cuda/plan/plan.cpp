#include "backends/cuda/plan/plan.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

std::size_t padded(std::size_t size, std::size_t alignment) {
  return (size + alignment - 1) / alignment * alignment;
}

}  // namespace

std::size_t Parameters::append(const void* value, std::size_t size, std::size_t alignment) {
  align(alignment);
  const std::size_t at = bytes_.size();
  bytes_.resize(at + size);
  if (value != nullptr) std::memcpy(&bytes_[at], value, size);
  return at;
}

void Parameters::align(std::size_t alignment) {
  alignment_ = std::max(alignment_, alignment);
  bytes_.resize(padded(bytes_.size(), alignment));
}

void Parameters::add_address(const Place& place) {
  addresses_.push_back({append(nullptr, sizeof(std::uint64_t), alignof(std::uint64_t)), place});
}

void Parameters::add_tensor_map(const TensorMap& map) {
  tensor_maps_.push_back({append(nullptr, tensor_map_bytes, tensor_map_alignment), map});
}

void Parameters::add_ready_flag(const Place& place) {
  const std::size_t at = append(nullptr, sizeof(std::uint32_t), alignof(std::uint32_t));
  if (place.kind == Place::Kind::operand) ready_flags_.push_back({at, place});
}

void Parameters::add_traversal() {
  traversal_ = append(nullptr, sizeof(std::uint32_t), alignof(std::uint32_t));
}

void Parameters::add_scalar(int number) {
  scalars_.push_back({append(nullptr, sizeof(ir::Word), alignof(ir::Word)), number});
}

void Parameters::add_scalars(int count, int first) {
  for (int number = 0; number < count; ++number) add_scalar(first + number);
  if (count == 0) add(ir::Word{0});
}

std::size_t Parameters::size() const { return padded(bytes_.size(), alignment_); }

void add_divisor(Parameters& parameters, std::int64_t value, bool wide) {
  // Granlund and Montgomery's method: 2^bits + multiplier is just over 2^(bits + shift) / divisor.
  const auto divisor = static_cast<std::uint64_t>(std::max<std::int64_t>(value, 1));
  const auto shift = static_cast<std::uint64_t>(std::bit_width(divisor - 1));
  const __uint128_t excess = (std::uint64_t{1} << shift) - divisor;
  const auto multiplier = static_cast<std::uint64_t>((excess << (wide ? 64 : 32)) / divisor + 1);
  for (const std::uint64_t member : {divisor, multiplier, shift}) {
    if (wide) {
      parameters.add(member);
    } else {
      parameters.add(static_cast<std::uint32_t>(member));
    }
  }
}

std::string Step::source() const {
  const std::string cluster_attribute =
      cluster > 1 ? fmt::format("__cluster_dims__({}, 1, 1) ", cluster) : "";
  return fmt::format(R"(#include "{}"
using namespace tenslet;

{}
static_assert(sizeof(Kernel::Parameters) == {});

extern "C" __global__ void __launch_bounds__({}, {}) {}
{}(const __grid_constant__ Kernel::Parameters parameters) {{
  Kernel::run(parameters);
}}
)",
                     header, definitions, parameters.size(), threads, resident_blocks,
                     cluster_attribute, name);
}

}  // namespace tenslet::cuda
