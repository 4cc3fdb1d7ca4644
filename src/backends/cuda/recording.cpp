#include "backends/cuda/recording.hpp"

#include <algorithm>

#include "backends/cuda/communicator.hpp"
#include "backends/cuda/queue.hpp"
#include "backends/cuda/serpentine_order.hpp"

namespace tenslet::cuda {
namespace {

const Kernel& kernel_of(const runtime::Launch& launch) {
  return *static_cast<const Kernel*>(launch.kernel);
}

const std::vector<Stage>& stages_of(const runtime::Launch& launch) {
  return kernel_of(launch).stages;
}

/// The memory that a recording's launches have written so far. A replay starts after all earlier
/// work has ended, so whatever else they read is ready. New addresses alias as the old ones did.
class Writes {
 public:
  void add(const runtime::Launch& launch) {
    for (std::size_t at = kernel_of(launch).inputs; at < kernel_of(launch).extents.size(); ++at) {
      ranges_.push_back(range_of(launch, at));
    }
  }

  /// The inputs that the launch asks about, and that are ready.
  std::vector<int> ready_inputs(const runtime::Launch& launch) const {
    std::vector<int> ready;
    for (const Stage& stage : stages_of(launch)) {
      for (const auto& [at, place] : stage.parameters.ready_flags()) {
        const Range read = range_of(launch, static_cast<std::size_t>(place.operand));
        const auto meets = [&](Range range) {
          return range.first < read.last && read.first < range.last;
        };
        if (std::ranges::none_of(ranges_, meets)) ready.push_back(place.operand);
      }
    }
    return ready;
  }

 private:
  struct Range {
    CUdeviceptr first;
    CUdeviceptr last;
  };

  static Range range_of(const runtime::Launch& launch, std::size_t operand) {
    const CUdeviceptr first = pointer_to(launch.operands[operand]);
    return {first, first + kernel_of(launch).extents[operand]};
  }

  std::vector<Range> ranges_;
};

}  // namespace

Recording::Recording(const std::shared_ptr<const Context>& context,
                     std::span<const runtime::Launch> launches, bool overlap,
                     const Follower& follower)
    : context_(context), chain_(context, overlap) {
  const Current driver(*context);
  Writes writes;
  SerpentineOrder order;
  for (const runtime::Launch& launch : launches) {
    writes.add(launch);
    RecordedLaunch recorded{.launch = launch, .ready = writes.ready_inputs(launch)};
    for (const Stage& stage : stages_of(launch)) {
      const bool is_backwards = order.turn(kernel_of(launch), stage);
      const Arguments arguments(*context, stage, launch, {recorded.ready, is_backwards});
      CUgraphNode node = chain_.append(driver, stage.call, arguments.data(), stage.name.c_str());
      recorded.nodes.push_back({node, is_backwards});
      recorded.reports_faults |= stage.reports_faults();
      if (const auto next = follower ? follower(launches_.size(), stage) : std::nullopt) {
        const Stage& added = stages_of(*next).front();
        chain_.append(driver, added.call, Arguments(*context, added, *next).data(),
                      added.name.c_str());
      }
    }
    if (kernel_of(launch).collective) capture(driver, recorded);
    launches_.push_back(std::move(recorded));
  }
  chain_.instantiate(driver);
}

void Recording::capture(const Current& driver, RecordedLaunch& recorded) {
  const CollectiveStep& step = *kernel_of(recorded.launch).collective;
  if (step.is_join()) return chain_.join(driver);
  communicator_ = step.communicator;
  OwnedGraph graph(context_);
  communicator_->capture(step.call, pointer_to(recorded.launch.operands.front()), graph);
  if (recorded.child != nullptr) return chain_.patch(driver, recorded.child, graph.get());
  recorded.child = chain_.append(driver, graph.get(), step.call.collective.forks);
}

void Recording::rebind(std::size_t position, const runtime::Launch& launch) {
  RecordedLaunch& recorded = launches_[position];
  recorded.stale |= launch.operands != recorded.launch.operands ||
                    launch.workspace != recorded.launch.workspace ||
                    launch.scalars != recorded.launch.scalars ||
                    (recorded.reports_faults && launch.fault != recorded.launch.fault);
  recorded.launch = launch;
}

void Recording::replay(runtime::Queue& queue) {
  const Current driver(chain_.context());
  for (RecordedLaunch& recorded : launches_) {
    if (!recorded.stale) continue;
    for (std::size_t at = 0; at < recorded.nodes.size(); ++at) {
      const Stage& stage = stages_of(recorded.launch)[at];
      const Node& node = recorded.nodes[at];
      const Arguments arguments(chain_.context(), stage, recorded.launch,
                                {recorded.ready, node.is_backwards});
      chain_.patch(driver, node.handle, stage.call, arguments.data());
    }
    if (recorded.child != nullptr) capture(driver, recorded);
    recorded.stale = false;
  }
  CUstream stream = static_cast<Queue&>(queue).stream();
  if (!communicator_) return chain_.launch(driver, stream);
  communicator_->watch(stream, [&] { chain_.launch(driver, stream); });
}

}  // namespace tenslet::cuda
