#include "interpreter.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "control_flow.hpp"
#include "key.hpp"

namespace tenslet::onnx {
namespace {

/// Runs `work`, and names the node in what it throws.
void at_node(const Node& node, const std::function<void()>& work) {
  const auto described = [&](std::string_view cause) {
    return fmt::format("ONNX node '{}' ({}): {}", node.name, node.op->name, cause);
  };
  try {
    work();
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("{}", described(error.what()));
  } catch (const IndexingError& error) {
    fail<IndexingError>("{}", described(error.what()));
  } catch (const ArgumentError& error) {
    fail<ArgumentError>("{}", described(error.what()));
  } catch (const std::out_of_range&) {
    fail<ArgumentError>("{}", described("one of its lists is too short"));
  }
}

}  // namespace

Interpreter::Interpreter(std::shared_ptr<const Definition> definition, nn::Module& module)
    : definition_(std::move(definition)), marker_(module.parameter(device_marker)) {
  for (const auto& [id, name] : definition_->members) members_[id] = module.parameter(name);
}

Tensor Interpreter::any_trained_parameter() const {
  for (const auto& entry : members_) {
    if (entry.second->requires_grad()) return *entry.second;
  }
  return {};
}

Value Interpreter::find(const Frame& frame, Id id) const {
  if (id == absent) return {};
  if (const auto found = frame.live.find(id); found != frame.live.end()) return found->second;
  if (const auto found = members_.find(id); found != members_.end()) return *found->second;
  return definition_->constants.at(id);
}

Values Interpreter::inputs_of(const Frame& frame, const Node& node) const {
  Values inputs;
  for (const Id id : node.inputs) inputs.push_back(find(frame, id));
  return inputs;
}

bool Interpreter::is_on_host(const Frame& frame, Id id) const {
  const auto found = frame.live.find(id);
  return found != frame.live.end() ? found->second.array != nullptr : !members_.contains(id);
}

bool Interpreter::can_fold(const Frame& frame, const Node& node) const {
  if (node.op->kind == Kind::random || node.op->kind == Kind::control) return false;
  for (std::size_t at = 0; at < node.inputs.size(); ++at) {
    if (node.op->input(at) != Input::type && !is_on_host(frame, node.inputs[at])) return false;
  }
  return true;
}

Ids Interpreter::awaited(const Frame& frame, const Node& node) const {
  Ids ids;
  for (std::size_t at = 0; at < node.inputs.size(); ++at) {
    const Id id = node.inputs[at];
    if (node.op->input(at) == Input::host && !is_on_host(frame, id)) ids.push_back(id);
  }
  return ids;
}

bool Interpreter::ends_stretch(const Frame& frame) const {
  if (frame.position == frame.graph->nodes.size()) return true;
  const Node& node = frame.graph->nodes[frame.position];
  return node.op->kind >= Kind::dynamic || !awaited(frame, node).empty();
}

void Interpreter::advance(Frame& frame, Values results) {
  const Node& node = frame.graph->nodes[frame.position];
  for (std::size_t at = 0; at < node.outputs.size(); ++at) {
    if (node.outputs[at] != absent) frame.live[node.outputs[at]] = std::move(results.at(at));
  }
  for (const Id id : node.last_uses) frame.live.erase(id);
  ++frame.position;
}

/// Runs the next node, on the host if it can.
void Interpreter::step(Frame& frame, ConstantFolder& folder) const {
  const Node& node = frame.graph->nodes[frame.position];
  at_node(node, [&] {
    if (node.op->kind == Kind::control) return advance(frame, run_control(frame, node));
    Values inputs = inputs_of(frame, node);
    if (can_fold(frame, node)) {
      if (auto arrays = folder.fold(node, inputs)) return advance(frame, std::move(*arrays));
    }
    Values results;
    for (const Tensor& result : Call(node, std::move(inputs), frame.device).run()) {
      results.push_back(result.defined() ? Value(result) : Value());
    }
    advance(frame, std::move(results));
  });
}

void Interpreter::run_stretch(Frame& frame) const {
  const std::vector<Node>& nodes = frame.graph->nodes;
  ConstantFolder folder;
  while (!ends_stretch(frame)) step(frame, folder);
  const Program& program = definition_->program;
  if (frame.graph != &program.graph || frame.position < nodes.size()) return;
  // Inside the last stretch, the outputs' casts and copies can fuse with what computes them.
  for (std::size_t at = 0; at < program.outputs.size(); ++at) {
    const Id id = program.graph.outputs[at];
    frame.live[id] = find(frame, id).on(frame.device).to(program.outputs[at].dtype).contiguous();
  }
}

void Interpreter::replay_stretch(Frame& frame) const {
  // A frame that is kept with a plan has its tensors taken out.
  const auto take_tensors = [](Frame& from) {
    Tensors tensors;
    for (auto& entry : from.live) {
      if (!entry.second.array) tensors.push_back(std::exchange(entry.second.tensor, {}));
    }
    return tensors;
  };
  const auto with_tensors = [](Frame into, std::span<const Tensor> tensors) {
    auto next = tensors.begin();
    for (auto& entry : into.live) {
      if (!entry.second.array) entry.second = *next++;
    }
    return into;
  };

  std::string key = to_string(frame.device);
  for (const auto& [id, value] : frame.live) {
    append_key(key, value.array ? ~id : id);
    if (value.array) append_key(key, *value.array);
  }
  const PlanCache plans = [&] {
    const std::scoped_lock lock(mutex_);
    return plans_[&frame.graph->nodes[frame.position]];
  }();
  const PlanCache::Results results =
      plans.call(take_tensors(frame), key, [&](std::span<const Tensor> placeholders) {
        const auto end = std::make_shared<Frame>(with_tensors(frame, placeholders));
        run_stretch(*end);
        return PlanCache::Results{take_tensors(*end), end};
      });
  frame = with_tensors(*static_cast<const Frame*>(results.structure.get()), results.tensors);
}

Values Interpreter::run_graph(const Graph& graph, const Values& inputs, const Frame& outer) const {
  expect(inputs.size() == graph.inputs.size(), "a value for each input of its subgraph");
  Frame frame{.graph = &graph, .device = outer.device, .is_compiled = outer.is_compiled};
  for (std::size_t at = 0; at < inputs.size(); ++at) frame.live[graph.inputs[at]] = inputs[at];
  for (const Id id : graph.captures) {
    if (outer.live.contains(id)) frame.live[id] = outer.live.at(id);
  }
  while (frame.position < graph.nodes.size()) {
    for (const Id id : awaited(frame, graph.nodes[frame.position])) {
      frame.live[id] = find(frame, id).read();
    }
    if (ends_stretch(frame)) {
      ConstantFolder folder;
      step(frame, folder);
    } else if (frame.is_compiled) {
      replay_stretch(frame);
    } else {
      run_stretch(frame);
    }
  }
  Values outputs;
  for (const Id id : graph.outputs) outputs.push_back(find(frame, id));
  return outputs;
}

Values Interpreter::run_control(const Frame& frame, const Node& node) const {
  const Call call(node, inputs_of(frame, node), frame.device);
  std::string name = "body";
  if (node.op->name == "If") name = call.integer(0) != 0 ? "then_branch" : "else_branch";
  if (!node.subgraphs.contains(name)) fail<ArgumentError>("it has no {}", name);
  const Graph& graph = *node.subgraphs.at(name);
  const Body body = [&](const Values& inputs) { return run_graph(graph, inputs, frame); };
  if (node.op->name == "If") return body({});
  return node.op->name == "Loop" ? run_loop(call, graph, body) : run_scan(call, graph, body);
}

Tensors Interpreter::run(const Tensors& inputs, bool is_compiled) const {
  const Program& program = definition_->program;
  const Frame top{.device = device(), .is_compiled = is_compiled};
  Tensors outputs;
  for (const Value& value : run_graph(program.graph, {inputs.begin(), inputs.end()}, top)) {
    const std::size_t at = outputs.size();
    const Tensor y = value.on(top.device).to(program.outputs[at].dtype).contiguous();
    outputs.push_back(definition_->is_output_aliased[at] ? y.clone() : y);
  }
  return outputs;
}

}  // namespace tenslet::onnx
