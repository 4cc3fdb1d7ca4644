// The double's modules, launches and graphs.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <utility>

#include "cuda/fake/cubin.hpp"
#include "cuda/fake/machine.hpp"

using namespace fake_cuda;

namespace {

/// A module, whose handle also serves for the one function in it.
struct Module : Object {
  Cubin cubin;
  int dynamic_shared_limit = 0;
};

/// A launch that has passed its checks.
struct Work {
  /// Null for another library's kernel.
  CUfunction function;
  KernelRun run;
  std::int64_t blocks;
};

/// A node beside the chain of kernels: a child graph, or an empty node.
struct Branch {
  /// How many kernels were added before it.
  std::size_t position;
  std::vector<Work> works;
  bool is_awaited = false;
  bool overlaps = false;
};

/// Kernels are named by their position, counted from one, and branches from `first_branch`.
struct Graph : Object {
  static constexpr std::uintptr_t first_branch = 1 << 30;

  /// Notes that a node depends on this one, if it is a branch.
  bool await_branch(CUgraphNode node) {
    const auto name = reinterpret_cast<std::uintptr_t>(node);
    if (name >= first_branch) branches.at(name - first_branch).is_awaited = true;
    return name >= first_branch;
  }

  std::vector<Work> nodes;
  std::vector<Branch> branches;
  std::size_t edges = 0;
};

struct Executable : Object {
  CUgraph origin = nullptr;
  std::vector<Work> nodes;
  std::vector<Branch> branches;
};

/// A node's name does not tell its graph, so only the one that was just added takes attributes.
thread_local const Work* newest_node = nullptr;

constexpr int shared_bytes_without_opting_in = 48 << 10;

/// Each quarter of a multiprocessor has 16,384 registers, which warps take 256 at a time.
bool registers_fit(int registers, unsigned threads) {
  const unsigned warps_per_quarter = (threads + 127) / 128;
  return warps_per_quarter * ((registers + 7) / 8 * 256) <= 16384;
}

/// `Shape` is either of the driver's structs that describe a launch.
template <class Shape>
void check_shape(const Module& module, const Shape& shape) {
  const Cubin& cubin = module.cubin;
  const auto within = [](unsigned count, unsigned most) { return count >= 1 && count <= most; };
  demand(within(shape.gridDimX, std::numeric_limits<int>::max()) && within(shape.gridDimY, 65535) &&
             within(shape.gridDimZ, 65535),
         "{} has a grid of {} x {} x {}", cubin.name, shape.gridDimX, shape.gridDimY,
         shape.gridDimZ);
  demand(cubin.cluster <= 8 && shape.gridDimX % cubin.cluster == 0,
         "{} has {} blocks in clusters of {}", cubin.name, shape.gridDimX, cubin.cluster);
  const unsigned threads = shape.blockDimX * shape.blockDimY * shape.blockDimZ;
  demand(within(threads, std::min(cubin.max_threads, 1024)), "{} has {} threads, and allows {}",
         cubin.name, threads, cubin.max_threads);
  demand(registers_fit(cubin.registers, threads), "{} has {} threads of {} registers", cubin.name,
         threads, cubin.registers);
  demand(shape.sharedMemBytes <= static_cast<unsigned>(module.dynamic_shared_limit),
         "{} asks for {} bytes of shared memory, and may have {}", cubin.name, shape.sharedMemBytes,
         module.dynamic_shared_limit);
}

template <class Shape>
Work accept(CUfunction function, const Shape& shape, void** parameters, void** extra) {
  const std::shared_ptr<Module> module = resolve<Module>(function);
  check_shape(*module, shape);
  demand(parameters != nullptr && extra == nullptr, "parameters must come as a list");

  const std::size_t bytes = module->cubin.parameter_bytes;
  KernelRun run{.name = module->cubin.name,
                .words = std::vector<std::uint32_t>((bytes + 3) / 4),
                .stack_bytes = module->cubin.stack_bytes};
  std::memcpy(run.words.data(), parameters[0], bytes);
  for (std::size_t at = 0; at + 1 < run.words.size(); at += 2) {
    const CUdeviceptr value = CUdeviceptr{run.words[at + 1]} << 32 | run.words[at];
    if (value >= Machine::first_address && value < machine().next_address) {
      run.pointers.push_back(value);
    }
  }
  return {function, run, std::int64_t{shape.gridDimX} * shape.gridDimY * shape.gridDimZ};
}

void allow_overlap(Work& work) {
  const Cubin& cubin = resolve<Module>(work.function)->cubin;
  demand(cubin.architecture >= 90, "sm_{} cannot overlap kernels", cubin.architecture);
  demand(cubin.awaits_predecessor, "{} may start early, but never waits for its predecessor",
         cubin.name);
  work.run.overlaps = true;
}

/// It is taken to fill a multiprocessor with each block.
void check_cooperative(const Work& work) {
  demand(work.blocks <= current_card().model.multiprocessors,
         "{} is cooperative, but its {} blocks cannot all run at once", work.run.name, work.blocks);
}

void check_pointers(const KernelRun& run) {
  for (const CUdeviceptr pointer : run.pointers) locate(pointer, 0, run.name);
}

void execute(const Work& work, Card& card) {
  if (work.function != nullptr) resolve<Module>(work.function);
  check_pointers(work.run);
  if (std::exchange(machine().crash, false)) card.sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
  for (const CUdeviceptr pointer : work.run.pointers) {
    auto& fault = machine().index_fault;
    if (!fault || !allocation_at(pointer)->second.pinned) continue;
    std::memcpy(locate(pointer, sizeof(*fault), work.run.name), fault->data(), sizeof(*fault));
    fault.reset();
  }
  static const bool is_forgetful = std::getenv("TENSLET_FAKE_FORGET") != nullptr;
  if (!is_forgetful) machine().activity.kernels.push_back(work.run);
}

void enqueue(const Work& work, CUstream handle) {
  check_pointers(work.run);
  const std::shared_ptr<Stream> stream = resolve<Stream>(handle);
  stream->pending.emplace_back([work, card = stream->card] { execute(work, *card); });
}

std::size_t position_of(CUgraphNode node, const std::vector<Work>& nodes) {
  const std::size_t position = reinterpret_cast<std::uintptr_t>(node) - 1;
  demand(position < nodes.size(), "the node is not in the graph");
  return position;
}

CUgraphNode add_branch(CUgraph handle, std::span<const CUgraphNode> dependencies,
                       std::vector<Work> works) {
  const std::shared_ptr<Graph> graph = resolve<Graph>(handle);
  for (CUgraphNode node : dependencies) {
    demand(graph->await_branch(node) || position_of(node, graph->nodes) + 1 == graph->nodes.size(),
           "the branch does not follow the last kernel");
  }
  demand(graph->branches.empty() || graph->branches.back().is_awaited,
         "two branches would run in no fixed order");
  graph->branches.push_back({graph->nodes.size(), std::move(works)});
  return reinterpret_cast<CUgraphNode>(Graph::first_branch + graph->branches.size() - 1);
}

}  // namespace

CUresult fake_cuda::launch_foreign(const char* name, CUdeviceptr address, std::size_t bytes,
                                   CUstream stream) {
  return call(name, [&] {
    locate(address, bytes, name);
    const Work work{nullptr, {.name = name, .pointers = {address}}, 1};
    CUgraph capture = resolve<Stream>(stream)->capture;
    if (capture == nullptr) return enqueue(work, stream);
    resolve<Graph>(capture)->nodes.push_back(work);
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    demand(mode == CU_STREAM_CAPTURE_MODE_RELAXED, "the capture would forbid other calls");
    publish(&resolve<Stream>(stream)->capture, std::make_shared<Graph>());
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return call(__func__, CallKind::bookkeeping,
              [&] { *graph = std::exchange(resolve<Stream>(stream)->capture, nullptr); });
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                                  std::size_t count, CUgraph child) {
  return call(__func__, [&] {
    *node = add_branch(graph, {dependencies, count}, resolve<Graph>(child)->nodes);
  });
}

CUresult cuGraphAddEmptyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                             std::size_t count) {
  return call(__func__, [&] { *node = add_branch(graph, {dependencies, count}, {}); });
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec handle, CUgraphNode node, CUgraph child) {
  return call(__func__, [&] {
    const std::size_t number = reinterpret_cast<std::uintptr_t>(node) - Graph::first_branch;
    resolve<Executable>(handle)->branches.at(number).works = resolve<Graph>(child)->nodes;
    ++machine().activity.patched_nodes;
  });
}

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return call(__func__, [&] {
    const auto module = std::make_shared<Module>();
    module->cubin = read_cubin(image);
    module->dynamic_shared_limit =
        shared_bytes_without_opting_in - module->cubin.static_shared_bytes;
    demand(module->cubin.architecture == current_card().model.architecture,
           "the cubin is for sm_{}", module->cubin.architecture);
    ++machine().activity.loaded_modules;
    publish(handle, module);
  });
}

CUresult cuModuleUnload(CUmodule module) { return destroy<Module>(__func__, module); }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call(__func__, [&] {
    demand(resolve<Module>(module)->cubin.name == name, "the module has no {}", name);
    *function = reinterpret_cast<CUfunction>(module);
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return call(__func__, [&] {
    demand(attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, "the double lacks that attribute");
    *value = resolve<Module>(function)->cubin.static_shared_bytes;
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return call(__func__, [&] {
    const std::shared_ptr<Module> module = resolve<Module>(function);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
      demand(value >= 0 && value <= 100, "a carveout is a percentage");
      return;
    }
    demand(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
           "the double lacks that attribute");
    demand(value + module->cubin.static_shared_bytes <= current_card().model.shared_bytes,
           "{} opts in to more shared memory than there is", module->cubin.name);
    module->dynamic_shared_limit = value;
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void** extra) {
  return call(__func__, [&] {
    Work work = accept(function, *config, parameters, extra);
    for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
      if (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) {
        check_cooperative(work);
        continue;
      }
      demand(attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
             "the double lacks that attribute");
      if (attribute.value.programmaticStreamSerializationAllowed != 0) allow_overlap(work);
    }
    enqueue(work, config->hStream);
  });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned /*flags*/) {
  return call(__func__, [&] { publish(graph, std::make_shared<Graph>()); });
}

CUresult cuGraphDestroy(CUgraph graph) { return destroy<Graph>(__func__, graph); }

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                              std::size_t count, const CUDA_KERNEL_NODE_PARAMS* description) {
  return call(__func__, [&] {
    const std::shared_ptr<Graph> chain = resolve<Graph>(graph);
    std::vector<Work>& nodes = chain->nodes;
    if (count == 1 && chain->await_branch(*dependencies)) {
      count = nodes.empty() ? 0 : 1;
    } else {
      demand(count == 0 || (count == 1 && position_of(*dependencies, nodes) == chain->edges &&
                            chain->edges + 1 == nodes.size()),
             "the edge does not continue the chain");
    }
    for (Branch& branch : chain->branches) branch.overlaps |= !branch.is_awaited;
    nodes.push_back(
        accept(description->func, *description, description->kernelParams, description->extra));
    chain->edges += count;
    *node = reinterpret_cast<CUgraphNode>(nodes.size());
    newest_node = &nodes.back();
  });
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode /*node*/, CUkernelNodeAttrID id,
                                       const CUkernelNodeAttrValue* /*value*/) {
  return call(__func__, [&] {
    demand(id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE, "the double lacks that attribute");
    check_cooperative(*newest_node);
  });
}

CUresult cuGraphAddDependencies_v2(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to,
                                   const CUgraphEdgeData* edges, std::size_t count) {
  return call(__func__, [&] {
    demand(machine().driver_version >= 12030, "a driver before CUDA 12.3 has no such function");
    const std::shared_ptr<Graph> graph = resolve<Graph>(handle);
    for (std::size_t at = 0; at < count; ++at) {
      const std::size_t next = position_of(to[at], graph->nodes);
      demand(position_of(from[at], graph->nodes) == graph->edges && next == graph->edges + 1,
             "the edge does not continue the chain");
      ++graph->edges;
      const CUgraphEdgeData edge = edges != nullptr ? edges[at] : CUgraphEdgeData{};
      const bool programmatic = edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      demand(edge.to_port == 0 &&
                 edge.from_port == (programmatic ? CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC : 0),
             "the edge's ports do not suit its type");
      if (programmatic) allow_overlap(graph->nodes[next]);
    }
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph origin,
                                     unsigned long long /*flags*/) {
  return call(__func__, [&] {
    const std::shared_ptr<Graph> graph = resolve<Graph>(origin);
    demand(graph->edges + 1 >= graph->nodes.size(), "some nodes would run in no fixed order");
    const auto executable = std::make_shared<Executable>();
    executable->origin = origin;
    executable->nodes = graph->nodes;
    executable->branches = graph->branches;
    for (const Branch& branch : graph->branches) {
      demand(branch.is_awaited || !branch.overlaps, "a fork is never joined");
    }
    publish(handle, executable);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return destroy<Executable>(__func__, executable);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec handle, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* description) {
  return call(__func__, [&] {
    const std::shared_ptr<Executable> executable = resolve<Executable>(handle);
    Work& work = executable->nodes[position_of(node, resolve<Graph>(executable->origin)->nodes)];
    const bool overlaps = work.run.overlaps;
    work = accept(description->func, *description, description->kernelParams, description->extra);
    if (overlaps) allow_overlap(work);
    ++machine().activity.patched_nodes;
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  return call(__func__, [&] {
    const std::shared_ptr<Executable> executable = resolve<Executable>(handle);
    auto branch = executable->branches.begin();
    for (std::size_t at = 0; at <= executable->nodes.size(); ++at) {
      for (; branch != executable->branches.end() && branch->position == at; ++branch) {
        for (Work& work : branch->works) {
          work.run.overlaps = branch->overlaps;
          enqueue(work, stream);
        }
      }
      if (at < executable->nodes.size()) enqueue(executable->nodes[at], stream);
    }
    ++machine().activity.graph_launches;
  });
}
