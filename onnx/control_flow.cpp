#include "control_flow.hpp"

#include <algorithm>
#include <limits>

#include <tenslet/shaping.hpp>

namespace tenslet::onnx {
namespace {

/// What a body carries from one iteration to the next, and what it has put out so far. Both are on
/// the device, since a value of the host that changed would need a new plan each time.
struct Iterations {
  Values carried;
  std::vector<Tensors> scanned;

  Iterations(const Call& call, int first_input, std::int64_t count, std::int64_t outputs) {
    expect(count >= 0 && outputs >= count, "a body with an output for each carried value");
    for (int at = 0; at < count; ++at) carried.emplace_back(call[first_input + at]);
    scanned.resize(outputs - count);
  }

  void take(const Values& results, std::size_t next, Device device) {
    for (Value& value : carried) value = results.at(next++).on(device);
    for (Tensors& slices : scanned) slices.push_back(results.at(next++).on(device));
  }
};

/// Without an iteration, only the file can tell what a slice would have been.
Tensor stacked(const Tensors& slices, std::int64_t axis, TensorInfo declared, Device device) {
  if (!slices.empty()) return stack(slices, checked_axis(axis, slices[0].rank() + 1));
  declared.shape.insert(checked_axis(axis, declared.shape.size() + 1), 0);
  return empty(declared.shape, declared.dtype, device);
}

std::int64_t entry(const Call& call, std::string_view name, std::size_t at) {
  return call.has(name) ? call.ints(name).at(at) : 0;
}

}  // namespace

Values run_loop(const Call& call, const Graph& graph, const Body& body) {
  expect(call.has(0) || call.has(1), "a trip count or a condition, or it would never end");
  const std::int64_t trips =
      call.has(0) ? call.integer(0) : std::numeric_limits<std::int64_t>::max();
  Iterations state(call, 2, std::ssize(graph.inputs) - 2, std::ssize(graph.outputs) - 1);
  const Value yes = Array{.dtype = bool_, .bytes = "\1"};
  bool goes_on = !call.has(1) || call.integer(1) != 0;
  for (std::int64_t trip = 0; trip < trips && goes_on; ++trip) {
    Values inputs{full({}, trip, int64, call.device()), yes};
    inputs.insert(inputs.end(), state.carried.begin(), state.carried.end());
    const Values results = body(inputs);
    state.take(results, 1, call.device());
    goes_on = !call.has(1) || results[0].read().ints().at(0) != 0;
  }
  Values outputs = state.carried;
  for (const Tensors& slices : state.scanned) {
    outputs.emplace_back(stacked(slices, 0, graph.output_types[1 + outputs.size()], call.device()));
  }
  return outputs;
}

Values run_scan(const Call& call, const Graph& graph, const Body& body) {
  const std::int64_t count = call.count("num_scan_inputs");
  Iterations state(call, 0, std::ssize(graph.inputs) - count, std::ssize(graph.outputs));
  Tensors sources;
  for (int at = 0; at < count; ++at) {
    const Tensor x = call[static_cast<int>(state.carried.size()) + at];
    sources.push_back(movedim(x, checked_axis(entry(call, "scan_input_axes", at), x.rank()), 0));
    expect(sources[at].size(0) == sources[0].size(0), "scanned inputs of one length");
  }
  for (std::int64_t step = 0; step < sources[0].size(0); ++step) {
    Values inputs = state.carried;
    for (int at = 0; at < count; ++at) {
      const bool is_reversed = entry(call, "scan_input_directions", at) != 0;
      inputs.emplace_back(sources[at].select(0, is_reversed ? -1 - step : step));
    }
    state.take(body(inputs), 0, call.device());
  }
  Values outputs = state.carried;
  for (std::size_t at = 0; at < state.scanned.size(); ++at) {
    Tensors& slices = state.scanned[at];
    if (entry(call, "scan_output_directions", at) != 0) std::ranges::reverse(slices);
    outputs.emplace_back(stacked(slices, entry(call, "scan_output_axes", at),
                                 graph.output_types[outputs.size()], call.device()));
  }
  return outputs;
}

}  // namespace tenslet::onnx
