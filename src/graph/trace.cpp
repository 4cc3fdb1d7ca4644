#include "graph/trace.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/check.hpp"

namespace tenslet::graph {
namespace {

using runtime::Storage;
using runtime::View;
using Kind = Buffer::Kind;

thread_local constinit Trace* current_trace = nullptr;

}  // namespace

void require_real(std::string_view operation, const View& view) {
  require(!view.storage->is_placeholder(),
          "{}: this tensor {} was made while a compiled function was traced, and has no elements "
          "outside that trace; return it from the function, or copy_ it into a tensor made outside",
          operation, view.layout.shape);
}

Trace::Trace(std::span<const View* const> arguments) {
  for (const View* argument : arguments) placeholders_.push_back(add_argument(*argument));
  ++live_traces_;
  outer_ = exchange_current(this);
}

Trace::~Trace() {
  exchange_current(outer_);
  --live_traces_;
}

Trace* Trace::thread_trace() { return current_trace; }

Trace* Trace::exchange_current(Trace* trace) { return std::exchange(current_trace, trace); }

View Trace::add_argument(const View& argument) {
  runtime::Context& context = argument.storage->context();
  const std::int64_t bytes = argument.layout.extent_bytes();
  const BufferId id = graph_.add(
      {.kind = Kind::argument, .context = &context, .bytes = bytes, .start = argument.position()});
  graph_.buffers[id].region = region_of(*argument.storage, id);
  const auto placeholder =
      std::make_shared<Storage>(context, bytes, Storage::Placeholder{argument.layout.alignment});
  buffers_.emplace(placeholder, id);
  return {.storage = placeholder, .layout = argument.layout};
}

std::shared_ptr<Storage> Trace::temporary(runtime::Context& context, std::int64_t bytes) {
  auto storage = std::make_shared<Storage>(context, bytes, Storage::Placeholder{});
  buffers_.emplace(storage,
                   graph_.add({.kind = Kind::temporary, .context = &context, .bytes = bytes}));
  return storage;
}

View Trace::constant(const View& value) {
  View view{.storage = temporary(value.storage->context(), value.storage->bytes()),
            .layout = value.layout};
  if (value.storage->bytes() > 0) constants_.push_back({buffers_.at(view.storage), value});
  return view;
}

void Trace::observe(const View& view) {
  if (!view.storage->is_placeholder()) capture(view.storage);
}

bool Trace::owns(std::string_view operation, const View& view) {
  const BufferId buffer = ref_to(operation, view).buffer;
  return graph_.buffers[buffer].kind == Kind::temporary;
}

Overlap Trace::overlap(std::string_view operation, const View& a, const View& b) {
  return graph_.overlap(ref_to(operation, a), ref_to(operation, b));
}

std::pair<BufferId, std::int64_t> Trace::locate(std::string_view operation, const View& view) {
  const Ref ref = ref_to(operation, view);
  return {graph_.region(ref), graph_.position(ref)};
}

std::uint64_t Trace::writes(const View& view) {
  const BufferId buffer = ref_to("backward", view).buffer;
  const Buffer& own = graph_.buffers[buffer];
  std::uint64_t total = 0;
  for (const auto& [id, count] : writes_[own.region]) {
    const Buffer& other = graph_.buffers[id];
    if (other.start < own.start + own.bytes && own.start < other.start + other.bytes)
      total += count;
  }
  return total;
}

void Trace::record(std::string_view operation, const ir::Primitive& primitive,
                   std::span<const View* const> operands, std::size_t inputs,
                   std::span<const ir::Word> scalars) {
  Node node{.name = std::string(operation),
            .primitive = primitive,
            .scalars = {scalars.begin(), scalars.end()},
            .recomputation = recomputation_};
  for (std::size_t at = 0; at < operands.size(); ++at) {
    (at < inputs ? node.inputs : node.outputs).push_back(ref_to(operation, *operands[at]));
  }
  runtime::Context& context = operands.front()->storage->context();
  if (graph_.context == nullptr) graph_.context = &context;
  require<UnsupportedError>(graph_.context == &context,
                            "{}: a compiled function runs on one device, but this one uses {} and "
                            "then {}",
                            operation, graph_.context->device(), context.device());
  for (const Ref& output : node.outputs) ++writes_[graph_.region(output)][output.buffer];
  graph_.nodes.push_back(std::move(node));
}

Graph Trace::finish(std::span<const View> results) {
  for (const View& result : results) {
    graph_.results.push_back(ref_to("compile", result));
    Kind& kind = graph_.buffers[graph_.results.back().buffer].kind;
    if (kind == Kind::temporary) kind = Kind::result;
  }
  settle_constants();
  put_arguments_first();
  return std::move(graph_);
}

Ref Trace::ref_to(std::string_view operation, const View& view) {
  const auto found = buffers_.find(view.storage);
  if (found != buffers_.end()) return {found->second, view.offset, view.layout};
  require_real(operation, view);
  return {capture(view.storage), view.offset, view.layout};
}

BufferId Trace::capture(const std::shared_ptr<Storage>& storage) {
  if (const auto found = buffers_.find(storage); found != buffers_.end()) return found->second;
  const BufferId id = graph_.add({.kind = Kind::captured,
                                  .context = &storage->context(),
                                  .bytes = storage->bytes(),
                                  .start = storage->origin(),
                                  .storage = storage,
                                  .rebind_count = storage->rebind_count()});
  graph_.buffers[id].region = region_of(*storage, id);
  buffers_.emplace(storage, id);
  return id;
}

BufferId Trace::region_of(const Storage& storage, BufferId first_user) {
  return regions_.try_emplace(storage.region(), first_user).first->second;
}

/// A constant that is only read is used where it lies. One that the function or its caller could
/// change is copied at the start of each call.
void Trace::settle_constants() {
  const std::vector<bool> written = graph_.written_buffers();
  std::vector<Node> nodes = std::exchange(graph_.nodes, {});
  for (const auto& [id, value] : constants_) {
    Buffer& buffer = graph_.buffers[id];
    if (buffer.kind == Kind::temporary && !written[id]) {
      buffer.kind = Kind::captured;
      buffer.storage = value.storage;
      continue;
    }
    const View* source = &value;
    record("tensor", ir::Copy{}, {&source, 1}, 1, {});
    graph_.nodes.back().outputs = {{.buffer = id, .layout = value.layout}};
  }
  std::ranges::move(nodes, std::back_inserter(graph_.nodes));
}

void Trace::put_arguments_first() {
  std::vector<BufferId> renamed(graph_.buffers.size());
  std::vector<Buffer> buffers;
  for (const bool is_argument : {true, false}) {
    for (BufferId id = 0; id < renamed.size(); ++id) {
      if ((graph_.buffers[id].kind == Kind::argument) != is_argument) continue;
      renamed[id] = buffers.size();
      buffers.push_back(graph_.buffers[id]);
    }
  }
  const auto rename = [&](Ref& ref) { ref.buffer = renamed[ref.buffer]; };
  for (Buffer& buffer : buffers) buffer.region = renamed[buffer.region];
  for (Node& node : graph_.nodes) {
    std::ranges::for_each(node.inputs, rename);
    std::ranges::for_each(node.outputs, rename);
  }
  std::ranges::for_each(graph_.results, rename);
  graph_.buffers = std::move(buffers);
}

}  // namespace tenslet::graph
