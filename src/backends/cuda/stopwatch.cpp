#include "backends/cuda/stopwatch.hpp"

#include <vector>

#include "backends/cuda/recording.hpp"

namespace tenslet::cuda {
namespace {

using runtime::Launch;

/// A graph opens with stamps in a row: some that meet the costs of its start, and then some whose
/// spacing is what a stamp adds to a lap.
constexpr std::size_t settling_stamps = 4;
constexpr std::size_t calibrating_stamps = 8;
constexpr std::size_t opening_stamps = settling_stamps + calibrating_stamps + 1;

class Allocation {
 public:
  Allocation(runtime::Backend& backend, std::size_t bytes)
      : backend_(backend), handle_(backend.allocate(static_cast<std::int64_t>(bytes))) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() { backend_.release(handle_); }

  runtime::Address at(std::size_t offset) const {
    return {handle_, static_cast<std::int64_t>(offset)};
  }

 private:
  runtime::Backend& backend_;
  std::uintptr_t handle_;
};

std::size_t count_laps(std::span<const Launch> launches,
                       runtime::Stopwatch::Granularity granularity) {
  if (granularity == runtime::Stopwatch::Granularity::whole) return 1;
  std::size_t count = 0;
  for (const Launch& launch : launches) count += launch.kernel->launches;
  return count;
}

class Stopwatch final : public runtime::Stopwatch {
 public:
  Stopwatch(PlanRunner& runner, const std::shared_ptr<const Context>& context, bool overlap,
            std::span<const Launch> launches, Granularity granularity)
      : runner_(runner),
        stamp_(runner.load(stamp_plan())),
        times_(opening_stamps + count_laps(launches, granularity)),
        memory_(runner, std::span(times_).size_bytes()) {
    const auto stamp = [&](std::size_t number) {
      return Launch{stamp_.get(), {memory_.at(number * sizeof(std::uint64_t))}};
    };
    std::vector<Launch> chain;
    while (chain.size() < opening_stamps) chain.push_back(stamp(chain.size()));
    chain.insert(chain.end(), launches.begin(), launches.end());
    if (granularity == Granularity::whole) {
      chain.push_back(stamp(opening_stamps));
      laps_.emplace_back();
    }
    const auto follower = [&](std::size_t position, const Stage& stage) -> std::optional<Launch> {
      if (granularity == Granularity::whole || position < opening_stamps) return std::nullopt;
      laps_.push_back({position - opening_stamps, stage.name});
      return stamp(opening_stamps + laps_.size() - 1);
    };
    recording_ = std::make_unique<cuda::Recording>(context, chain, overlap, follower);
  }

  void rebind(std::size_t position, const Launch& launch) override {
    recording_->rebind(opening_stamps + position, launch);
  }

  void replay(runtime::Queue& queue) override { recording_->replay(queue); }

  std::vector<Lap> laps(runtime::Queue& queue) override {
    runner_.download(queue, memory_.at(0), std::as_writable_bytes(std::span(times_)));
    const auto between = [&](std::size_t first, std::size_t last) {
      return static_cast<double>(static_cast<std::int64_t>(times_[last] - times_[first])) * 1e-9;
    };
    const std::size_t start = opening_stamps - 1;
    const double cost = between(settling_stamps, start) / calibrating_stamps;
    for (std::size_t at = 0; at < laps_.size(); ++at) {
      laps_[at].seconds = between(start + at, start + at + 1) - cost;
    }
    return laps_;
  }

 private:
  PlanRunner& runner_;
  std::shared_ptr<const runtime::Kernel> stamp_;
  std::vector<std::uint64_t> times_;
  Allocation memory_;
  std::vector<Lap> laps_;
  std::unique_ptr<runtime::Recording> recording_;
};

}  // namespace

Plan stamp_plan() {
  Step step{.name = "stamp",
            .header = "stamp.cuh",
            .definitions = "using Kernel = Stamp;\n",
            .threads = 1};
  step.parameters.add_address({});
  return {.steps = {step}};
}

std::unique_ptr<runtime::Stopwatch> make_stopwatch(PlanRunner& runner,
                                                   const std::shared_ptr<const Context>& context,
                                                   bool overlap, std::span<const Launch> launches,
                                                   runtime::Stopwatch::Granularity granularity) {
  return std::make_unique<Stopwatch>(runner, context, overlap, launches, granularity);
}

}  // namespace tenslet::cuda
