#pragma once

#include <cstdint>
#include <memory>

#include "ir/operand.hpp"
#include "runtime/storage.hpp"

namespace tenslet::runtime {

/// Elements in a storage: a tensor, as the layers below Tensor see it.
struct View {
  std::shared_ptr<Storage> storage;
  /// Bytes from the start of the storage to the first element.
  std::int64_t offset = 0;
  ir::Operand layout;

  Address address() const { return storage->address() + offset; }
  /// Bytes from the start of the storage's region to the first element.
  std::int64_t position() const { return storage->origin() + offset; }

  /// Moves the first element by `bytes`, and keeps the alignment true.
  void advance(std::int64_t bytes) {
    offset += bytes;
    layout.alignment = alignment_at(storage->alignment(), offset);
  }
};

}  // namespace tenslet::runtime
