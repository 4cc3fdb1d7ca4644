// Running work at once on the calling thread's current stream: ordered, and counted.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "runtime/view.hpp"

namespace tenslet::runtime {

/// The first `inputs` of `operands` are read, and the rest are written. They are on one device,
/// and keep the primitive's rules.
void execute(const ir::Primitive& primitive, std::span<const View* const> operands,
             std::size_t inputs, std::span<const ir::Word> scalars);

/// While it lives, this thread's calls of `execute` prepare their kernels and take their memory,
/// but queue nothing. So work of several launches is done whole or not at all. Nothing may be
/// uploaded or read meanwhile, no shared state may be written, and the device and stream must stay
/// the same. They do not nest.
class Transaction {
 public:
  Transaction();
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  /// Queues all of it, in order. If it throws, none was queued or the device is lost. Call it once.
  void commit();

  struct Pending;

 private:
  std::unique_ptr<Pending> pending_;
};

/// Writes the first bytes of `storage`.
void upload(Storage& storage, std::span<const std::byte> bytes);

/// Waits, and reads the bytes that start at the view's first element. Then reports faults.
void download(const View& view, std::span<std::byte> bytes);

}  // namespace tenslet::runtime
