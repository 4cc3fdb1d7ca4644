// Several copies can share a Map, if it sees their elements as int32, and so changes no bit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "ir/operand.hpp"

namespace tenslet::ir {

/// One Map writes this many parts of a tensor. Their operands fit WebGPU's eight bindings and a
/// CUDA thread's registers.
inline constexpr std::size_t parts_per_map = 4;

/// The same bytes as int32. Narrower elements are packed along `axis`, if the layout allows.
inline std::optional<Operand> as_words(Operand layout, int axis) {
  constexpr std::size_t word_bytes = size_of(int32);
  const auto packed = static_cast<std::int64_t>(word_bytes / size_of(layout.dtype));
  if (packed == 0 || std::cmp_less(layout.alignment, word_bytes)) return std::nullopt;
  if (packed > 1 && layout.strides[axis] != 1) return std::nullopt;
  for (int at = 0; at < layout.rank(); ++at) {
    if (at != axis && layout.shape[at] == 1) continue;
    std::int64_t& elements = at == axis ? layout.shape[at] : layout.strides[at];
    if (elements % packed != 0) return std::nullopt;
    elements /= packed;
  }
  layout.dtype = int32;
  return layout;
}

}  // namespace tenslet::ir
