// Running work at once on the calling thread's current stream: ordered, and counted.
#pragma once

#include <cstddef>
#include <span>

#include "runtime/view.hpp"

namespace tenslet::runtime {

/// The first `inputs` of `operands` are read, and the rest are written. They are on one device,
/// and keep the primitive's rules.
void execute(const ir::Primitive& primitive, std::span<const View* const> operands,
             std::size_t inputs, std::span<const ir::Word> scalars);

/// Writes the first bytes of `storage`.
void upload(Storage& storage, std::span<const std::byte> bytes);

/// Waits, and reads the bytes that start at the view's first element.
void download(const View& view, std::span<std::byte> bytes);

}  // namespace tenslet::runtime
