#include "backends/cuda/call.hpp"

#include <exception>

namespace tenslet::cuda {
namespace {

constexpr CUlaunchAttribute cooperative{.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                                        .value = {.cooperative = 1}};

/// The driver takes parameters as a list of pointers, and only reads them.
void** as_list(const void*& parameters) { return const_cast<void**>(&parameters); }

CUDA_KERNEL_NODE_PARAMS describe_node(const Call& call, void** parameters) {
  return {.func = call.function,
          .gridDimX = call.grid[0],
          .gridDimY = call.grid[1],
          .gridDimZ = call.grid[2],
          .blockDimX = call.threads,
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = call.shared_bytes,
          .kernelParams = parameters};
}

}  // namespace

CUresult launch_call(const Current& driver, CUstream stream, bool overlap, const Call& call,
                     const void* parameters) noexcept {
  CUlaunchAttribute attribute{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                              .value = {.programmaticStreamSerializationAllowed = 1}};
  if (call.is_cooperative) attribute = cooperative;
  const CUlaunchConfig config{.gridDimX = call.grid[0],
                              .gridDimY = call.grid[1],
                              .gridDimZ = call.grid[2],
                              .blockDimX = call.threads,
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = call.shared_bytes,
                              .hStream = stream,
                              .attrs = &attribute,
                              .numAttrs = overlap || call.is_cooperative ? 1U : 0U};
  return driver->launch_kernel.attempt(&config, call.function, as_list(parameters), nullptr);
}

Chain::Chain(const std::shared_ptr<const Context>& context, bool overlap)
    : graph_(context),
      executable_(context),
      overlap_(overlap && context->driver().add_edges.has_value()) {
  Current(*context)->create_graph(graph_.receive(), 0);
}

CUgraphNode Chain::append(const Current& driver, const Call& call, const void* parameters,
                          const char* subject) {
  const CUDA_KERNEL_NODE_PARAMS description = describe_node(call, as_list(parameters));
  CUgraphNode node = nullptr;
  const bool overlaps = overlap_ && !call.is_cooperative && !is_last_cooperative_;
  const bool has_plain_edge = last_ != nullptr && !overlaps;
  driver->check(driver->add_node.attempt(&node, graph_.get(), has_plain_edge ? &last_ : nullptr,
                                         has_plain_edge ? 1 : 0, &description),
                subject);
  if (call.is_cooperative) driver->set_node_attribute(node, cooperative.id, &cooperative.value);
  if (last_ != nullptr && overlaps) {
    const CUgraphEdgeData edge{.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                               .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    (*driver->add_edges)(graph_.get(), &last_, &node, &edge, 1);
  }
  last_ = node;
  is_last_cooperative_ = call.is_cooperative;
  return node;
}

std::vector<CUgraphNode> Chain::ends() const {
  std::vector<CUgraphNode> nodes{last_, forked_};
  std::erase(nodes, nullptr);
  return nodes;
}

void Chain::continue_from(CUgraphNode joined) {
  last_ = joined;
  forked_ = nullptr;
  // As after a cooperative kernel, the next edge must be a plain one.
  is_last_cooperative_ = true;
}

CUgraphNode Chain::append(const Current& driver, CUgraph child, bool forks) {
  const std::vector<CUgraphNode> after = ends();
  CUgraphNode node = nullptr;
  driver->add_child_node(&node, graph_.get(), after.empty() ? nullptr : after.data(), after.size(),
                         child);
  if (forks) {
    forked_ = node;
  } else {
    continue_from(node);
  }
  return node;
}

void Chain::join(const Current& driver) {
  if (forked_ == nullptr) return;
  const std::vector<CUgraphNode> after = ends();
  CUgraphNode node = nullptr;
  driver->add_empty_node(&node, graph_.get(), after.data(), after.size());
  continue_from(node);
}

void Chain::instantiate(const Current& driver) {
  driver->instantiate(executable_.receive(), graph_.get(), 0);
}

void Chain::patch(const Current& driver, CUgraphNode node, const Call& call,
                  const void* parameters) {
  const CUDA_KERNEL_NODE_PARAMS description = describe_node(call, as_list(parameters));
  driver->patch_node(executable_.get(), node, &description);
}

void Chain::patch(const Current& driver, CUgraphNode node, CUgraph child) {
  driver->patch_child_node(executable_.get(), node, child);
}

void Chain::launch(const Current& driver, CUstream stream) {
  try {
    driver->launch_graph(executable_.get(), stream);
  } catch (const std::exception& error) {
    context().lose(error.what());
  }
}

}  // namespace tenslet::cuda
