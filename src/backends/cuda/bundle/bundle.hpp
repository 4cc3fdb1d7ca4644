#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "backends/cuda/bundle/format.hpp"
#include "backends/cuda/plan/plan.hpp"

namespace tenslet::cuda {

/// A bundle in use, by any number of cards and threads. Its file is read at first need, and its
/// errors come from there: were its cards absent instead, work would go to the CPU without a word.
class Bundle {
 public:
  explicit Bundle(std::string path) : path_(std::move(path)) {}

  /// Throws FileError.
  const BundleContents& contents() const;

  /// The best plan whose kernels are all here: the card's own, then its runners-up, and last a
  /// reference card's, whose grids suit it less. Throws UnsupportedError if there is none.
  Plan plan(const ir::Problem& problem, const Target& card) const;

  /// Throws UnsupportedError if it is not here, and DeviceError if the driver could not load it.
  const std::string& cubin(const Step& step, int architecture, int driver_version) const;

 private:
  const std::string* find(const Step& step, int architecture) const;
  [[noreturn]] void refuse(const std::string& what, int architecture) const;

  std::string path_;
  mutable std::mutex mutex_;
  mutable std::optional<BundleContents> contents_;
};

}  // namespace tenslet::cuda
