// Values on the host that a plan depends on.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include <tenslet/compile.hpp>

namespace tenslet {

/// The real value, which a trace reads once and leaves unchanged.
struct [[gnu::visibility("hidden")]] detail::WatchedValue::Cell {
  Cell(Value first, Equal equality) : equal_(equality), value_(std::move(first)) {}

  Value load() const;
  void store(Value next);
  bool holds(const Value& expected) const { return equal_(load().get(), expected.get()); }

  /// Grows whenever any cell changes. While it stands still, a replay need not look at its cells.
  static std::uint64_t change_count();

 private:
  Equal equal_;
  mutable std::mutex mutex_;
  Value value_;
};

using WatchedCell = detail::WatchedValue::Cell;

/// Counts the changes to a structure that a trace works on directly, such as a module's members.
class Revision {
 public:
  Revision();

  /// During a trace, this also makes the plan depend on the count.
  std::uint64_t get() const;
  /// As `get`, for a caller that only reads the structure.
  void watch() const;
  /// Takes effect at once. A trace that does this depends on the new count.
  void advance() const;

 private:
  std::shared_ptr<WatchedCell> cell_;
};

}  // namespace tenslet
