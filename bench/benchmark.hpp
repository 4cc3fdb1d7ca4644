// Running a workload so that its time can be trusted.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include <tenslet/profile.hpp>

#include "rows.hpp"
#include "workload.hpp"

namespace tenslet::bench {

/// How many calls one replay holds.
int call_count(const Row& row, const Workload& workload);

struct BenchmarkOptions {
  /// Inputs of zeros draw little power, so a card keeps its highest clocks.
  bool zeros = false;
  int most_calls = std::numeric_limits<int>::max();
};

/// Several calls of a row's workload, compiled as one function. Each call has its own random
/// inputs and its own result, so that none finds them in the cache.
class Benchmark {
 public:
  /// Allocates, compiles and runs once.
  explicit Benchmark(const Row& row, const BenchmarkOptions& options = {});
  Benchmark(const Benchmark&) = delete;
  Benchmark& operator=(const Benchmark&) = delete;

  const Workload& workload() const { return workload_; }
  std::int64_t calls() const { return std::ssize(inputs_); }
  /// The kernels that one call launches.
  double launches() const { return launches_; }
  /// The least that one call has to read and write.
  double bytes() const;

  /// Seconds per call in one replay, by the device's clock.
  double time_once() const;
  /// The median of `time_once` over about `seconds`, after a warm-up.
  double median_time(double seconds) const;
  /// Of one call, as the mean over those of a replay, measured for about `seconds`.
  Profile profile(double seconds) const;

  /// Parts of one call's inputs and of the result that a replay gives for them, by their names,
  /// and all the weights. Gradients are under NAME.grad.
  NamedTensors sample() const;

 private:
  Row row_;
  Workload workload_;
  std::vector<std::vector<Tensor>> inputs_;
  std::function<std::vector<Tensor>()> replay_;
  double launches_ = 0;
};

}  // namespace tenslet::bench
