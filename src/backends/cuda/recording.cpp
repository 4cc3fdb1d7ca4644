#include "backends/cuda/recording.hpp"

#include <algorithm>

#include "backends/cuda/queue.hpp"
#include "backends/cuda/zigzag.hpp"

namespace tenslet::cuda {
namespace {

const Kernel& kernel_of(const runtime::Launch& launch) {
  return *static_cast<const Kernel*>(launch.kernel);
}

const std::vector<Stage>& stages_of(const runtime::Launch& launch) {
  return kernel_of(launch).stages;
}

/// The memory that a recording's launches have written so far. A replay starts after all earlier
/// work has ended, so whatever else they read is settled. New addresses alias as the old ones did.
class Writes {
 public:
  void add(const runtime::Launch& launch) {
    for (std::size_t at = kernel_of(launch).inputs; at < kernel_of(launch).extents.size(); ++at) {
      ranges_.push_back(range_of(launch, at));
    }
  }

  /// The inputs that the launch asks about, and that are settled.
  std::vector<int> settled_inputs(const runtime::Launch& launch) const {
    std::vector<int> settled;
    for (const Stage& stage : stages_of(launch)) {
      for (const auto& [at, place] : stage.parameters.settled()) {
        const Range read = range_of(launch, static_cast<std::size_t>(place.operand));
        const auto meets = [&](Range range) {
          return range.first < read.last && read.first < range.last;
        };
        if (std::ranges::none_of(ranges_, meets)) settled.push_back(place.operand);
      }
    }
    return settled;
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

CUDA_KERNEL_NODE_PARAMS describe_node(const Stage& stage, Arguments& arguments) {
  return {.func = stage.function,
          .gridDimX = stage.grid[0],
          .gridDimY = stage.grid[1],
          .gridDimZ = stage.grid[2],
          .blockDimX = stage.threads,
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = stage.shared_bytes,
          .kernelParams = arguments.list()};
}

CUgraphNode add_follower(const Current& driver, CUgraph graph, CUgraphNode previous,
                         const CUgraphEdgeData& edge, const runtime::Launch& launch) {
  const Stage& stage = stages_of(launch).front();
  Arguments arguments(driver, stage, launch, 0);
  const CUDA_KERNEL_NODE_PARAMS description = describe_node(stage, arguments);
  CUgraphNode node = nullptr;
  driver->add_node(&node, graph, nullptr, 0, &description);
  driver->add_edges(graph, &previous, &node, &edge, 1);
  return node;
}

}  // namespace

Recording::Recording(const std::shared_ptr<const Context>& context,
                     std::span<const runtime::Launch> launches, bool overlap,
                     const Follower& follower)
    : graph_(context), executable_(context) {
  CUgraphEdgeData edge{};
  if (overlap) {
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }

  const Current driver(*context);
  driver->create_graph(graph_.receive(), 0);
  CUgraphNode previous = nullptr;
  Writes writes;
  Zigzag zigzag;
  for (const runtime::Launch& launch : launches) {
    writes.add(launch);
    Link link{.launch = launch, .settled = writes.settled_inputs(launch)};
    for (const Stage& stage : stages_of(launch)) {
      const bool is_backwards = zigzag.turn(kernel_of(launch), stage);
      Arguments arguments(driver, stage, launch, fault_, {link.settled, is_backwards});
      const CUDA_KERNEL_NODE_PARAMS description = describe_node(stage, arguments);
      CUgraphNode node = nullptr;
      driver->check(driver->add_node.attempt(&node, graph_.get(), nullptr, 0, &description),
                    stage.name.c_str());
      if (previous != nullptr) driver->add_edges(graph_.get(), &previous, &node, &edge, 1);
      previous = node;
      link.nodes.push_back({node, is_backwards});
      link.reports_faults |= stage.reports_faults();
      if (const auto next = follower ? follower(links_.size(), stage) : std::nullopt) {
        previous = add_follower(driver, graph_.get(), previous, edge, *next);
      }
    }
    links_.push_back(std::move(link));
  }
  driver->instantiate(executable_.receive(), graph_.get(), 0);
}

void Recording::rebind(std::size_t position, const runtime::Launch& launch) {
  Link& link = links_[position];
  link.stale |= launch.operands != link.launch.operands ||
                launch.workspace != link.launch.workspace || launch.scalars != link.launch.scalars;
  link.launch = launch;
}

void Recording::replay(runtime::Queue& queue) {
  const Queue& target = static_cast<Queue&>(queue);
  if (target.fault() != fault_) {
    fault_ = target.fault();
    for (Link& link : links_) link.stale |= link.reports_faults;
  }

  const Current driver(graph_.context());
  for (Link& link : links_) {
    if (!link.stale) continue;
    for (std::size_t at = 0; at < link.nodes.size(); ++at) {
      const Stage& stage = stages_of(link.launch)[at];
      const Node& node = link.nodes[at];
      Arguments arguments(driver, stage, link.launch, fault_, {link.settled, node.is_backwards});
      const CUDA_KERNEL_NODE_PARAMS description = describe_node(stage, arguments);
      driver->patch_node(executable_.get(), node.handle, &description);
    }
    link.stale = false;
  }
  driver->launch_graph(executable_.get(), target.stream());
}

}  // namespace tenslet::cuda
