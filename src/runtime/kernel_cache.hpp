#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>

#include "runtime/backend.hpp"

namespace tenslet::runtime {

/// A problem whose parts lie elsewhere, so that looking it up copies and allocates nothing.
struct ProblemRef {
  const ir::Primitive& primitive;
  /// The inputs, then the outputs.
  std::span<const ir::Operand* const> operands;
  std::size_t inputs;

  std::size_t hash() const;
  bool matches(const ir::Problem& problem) const;
  ir::Problem copy() const;
};

/// The kernels most recently used on a device. Any thread may use it.
class KernelCache {
 public:
  /// An entry takes about a kilobyte, besides its kernel.
  static constexpr std::size_t capacity = 4096;

  /// Null if it is not there.
  std::shared_ptr<const Kernel> find(const ProblemRef& problem);
  void insert(const ProblemRef& problem, std::shared_ptr<const Kernel> kernel);

 private:
  struct Entry {
    std::size_t hash;
    ir::Problem problem;
    std::shared_ptr<const Kernel> kernel;
  };

  std::mutex mutex_;
  /// Most recently used first.
  std::list<Entry> entries_;
  /// Of two problems with one hash, the later replaces the earlier.
  std::unordered_map<std::size_t, std::list<Entry>::iterator> by_hash_;
};

}  // namespace tenslet::runtime
