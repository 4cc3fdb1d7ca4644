// What the CPU's kernels derive from an input that does not change, such as a packed matrix of
// weights. It is kept under the version of the input's storage, and goes with that storage.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "ir/operand.hpp"

namespace tenslet::runtime {

class Storage;

/// Names all that the derived bytes depend on, beside the input's values.
struct Derivation {
  /// A literal.
  std::string_view kind;
  ir::Operand input;
  std::array<std::int64_t, 4> parameters{};

  friend bool operator==(const Derivation&, const Derivation&) = default;
};

/// For a kernel that is running on this thread: the `bytes` that `fill` makes of the input that
/// starts at `address`. They are made the second time that they are asked for with no write
/// between, so activations and weights in training cost no memory.
///
/// Gives null until then, and if the input may change unseen, or there is no room. The room is an
/// eighth of the machine's memory, and none if the device has a memory limit.
std::shared_ptr<const std::byte> derived_from(const void* address, const Derivation& derivation,
                                              std::int64_t bytes,
                                              const std::function<void(std::byte*)>& fill);

/// Lives while this thread launches work, and shows `derived_from` the storages that the work
/// reads.
class ReadOnlyInputs {
 public:
  /// Gives the storage that holds an address, unless the work may write there before it reads.
  using Find = std::function<const Storage*(std::uintptr_t address)>;

  explicit ReadOnlyInputs(Find find);
  ReadOnlyInputs(const ReadOnlyInputs&) = delete;
  ReadOnlyInputs& operator=(const ReadOnlyInputs&) = delete;
  ~ReadOnlyInputs();

  static bool holds(const Storage& storage, std::uintptr_t address);

 private:
  Find find_;
  const Find* outer_;
};

/// Frees what was derived from one storage, or from all.
void drop_derived(const Storage& storage) noexcept;
void drop_derived() noexcept;

/// How much is kept now.
std::int64_t derived_bytes();

}  // namespace tenslet::runtime
