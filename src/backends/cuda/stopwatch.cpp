#include "backends/cuda/stopwatch.hpp"

#include <deque>
#include <vector>

#include "backends/cuda/kernel.hpp"

namespace tenslet::cuda {
namespace {

using runtime::Launch;

/// A graph opens with stamps in a row: some that meet the costs of its start, and then some whose
/// spacing is what a stamp adds to a lap.
constexpr std::size_t settling_stamps = 4;
constexpr std::size_t calibrating_stamps = 8;
constexpr std::size_t opening_stamps = settling_stamps + calibrating_stamps + 1;

Plan stamp_plan() {
  Step step{.name = "stamp",
            .header = "stamp.cuh",
            .definitions = "using Kernel = Stamp;\n",
            .threads = 1};
  step.parameters.add_address({});
  return {.steps = {step}};
}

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

std::size_t count_laps(std::span<const Launch> launches, runtime::Stopwatch::Grain grain) {
  if (grain == runtime::Stopwatch::Grain::whole) return 1;
  std::size_t count = 0;
  for (const Launch& launch : launches) count += launch.kernel->launches;
  return count;
}

class Stopwatch final : public runtime::Stopwatch {
 public:
  Stopwatch(PlanRunner& runner, std::span<const Launch> launches, Grain grain)
      : runner_(runner),
        stamp_(runner.load(stamp_plan())),
        times_(opening_stamps + count_laps(launches, grain)),
        memory_(runner, std::span(times_).size_bytes()),
        links_(launches.size()) {
    std::vector<Launch> chain;
    std::size_t stamps = 0;
    const auto add_stamp = [&] {
      chain.push_back({stamp_.get(), {memory_.at(stamps++ * sizeof(std::int64_t))}});
    };
    while (stamps < opening_stamps) add_stamp();
    for (std::size_t position = 0; position < launches.size(); ++position) {
      for (const Stage& stage : static_cast<const Kernel*>(launches[position].kernel)->stages) {
        links_[position].push_back({chain.size(), &stages_.emplace_back(stage)});
        chain.push_back(launches[position]);
        chain.back().kernel = &stages_.back();
        if (grain == Grain::whole) continue;
        add_stamp();
        laps_.push_back({position, stage.name});
      }
    }
    if (grain == Grain::whole) {
      add_stamp();
      laps_.emplace_back();
    }
    recording_ = runner.record(chain);
  }

  void rebind(std::size_t position, const Launch& launch) override {
    Launch part = launch;
    for (const Link& link : links_[position]) {
      part.kernel = link.stage;
      recording_->rebind(link.position, part);
    }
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
  /// Where one stage of a launch is in the chain.
  struct Link {
    std::size_t position;
    const Kernel* stage;
  };

  PlanRunner& runner_;
  std::shared_ptr<const runtime::Kernel> stamp_;
  std::vector<std::uint64_t> times_;
  Allocation memory_;
  /// Each stage as a kernel of its own, so that a stamp can follow it.
  std::deque<Kernel> stages_;
  std::vector<std::vector<Link>> links_;
  std::vector<Lap> laps_;
  std::unique_ptr<runtime::Recording> recording_;
};

}  // namespace

std::unique_ptr<runtime::Stopwatch> make_stopwatch(PlanRunner& runner,
                                                   std::span<const Launch> launches,
                                                   runtime::Stopwatch::Grain grain) {
  return std::make_unique<Stopwatch>(runner, launches, grain);
}

}  // namespace tenslet::cuda
