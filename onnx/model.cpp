// The module: where each initializer goes, and the checks of a call.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include <tenslet/autograd.hpp>
#include <tenslet/onnx.hpp>

#include "interpreter.hpp"

namespace tenslet::onnx {
namespace {

/// What the graph does with its values.
struct Uses {
  std::set<Id> read;
  /// They decide a shape or an option, directly or through operators that only move them.
  std::set<Id> on_host;
  std::set<Id> untrained;
  /// Frequencies of sines, whose errors grow with the position that multiplies them.
  std::set<Id> angles;
  /// The tables of RoPE and what they are computed from, which frameworks keep as buffers.
  std::set<Id> rotations;
  /// What is added to attention's scores.
  std::set<Id> biases;

  explicit Uses(Program& program)
      : read(program.graph.captures.begin(), program.graph.captures.end()) {
    program.graph.each_graph([&](const Graph& graph) {
      std::for_each(graph.nodes.rbegin(), graph.nodes.rend(), [&](const Node& node) { add(node); });
    });
  }

  void add(const Node& node) {
    const std::string_view name = node.op->name;
    const bool moves = node.op->kind == Kind::movement || name == "Cast";
    const bool feeds_host = moves && on_host.contains(node.outputs[0]);
    const bool scales = name == "Mul" || name == "MatMul" || name == "Einsum";
    const bool is_wave = name == "Sin" || name == "Cos";
    const bool feeds_angle = (moves || scales) && angles.contains(node.outputs[0]);
    const bool is_rope = name == "tenslet.Rope" || name.ends_with("RotaryEmbedding");
    const bool feeds_rotation = (moves || is_wave || scales) && rotations.contains(node.outputs[0]);
    for (std::size_t at = 0; at < node.inputs.size(); ++at) {
      const Input input = node.op->input(at);
      if (input == Input::type || node.inputs[at] == absent) continue;
      if (input == Input::host || feeds_host) on_host.insert(node.inputs[at]);
      if (input == Input::state) untrained.insert(node.inputs[at]);
      if (is_wave || feeds_angle) angles.insert(node.inputs[at]);
      if (feeds_rotation || (is_rope && input == Input::state)) rotations.insert(node.inputs[at]);
      if (name.ends_with("Attention") && at >= 3) biases.insert(node.inputs[at]);
    }
  }
};

/// Names for a module's members, of which none may be a dotted prefix of another.
class MemberNames {
 public:
  /// The name in the file, unless a module could not have it.
  std::string take(const std::string& given, Id id) {
    const bool has_empty_part = fmt::format(".{}.", given).find("..") != std::string::npos;
    std::string name = has_empty_part ? fmt::format("constant_{}", id) : given;
    if (!is_free(name)) std::ranges::replace(name, '.', '_');
    while (!is_free(name)) name += fmt::format("_{}", id);
    taken_.insert(name + '.');
    return name;
  }

 private:
  bool is_free(const std::string& name) const {
    const std::string path = name + '.';
    const auto next = taken_.lower_bound(path);
    if (next != taken_.end() && next->starts_with(path)) return false;
    return next == taken_.begin() || !path.starts_with(*std::prev(next));
  }

  /// Each ends in a dot, and none starts with another, so only a neighbour can conflict.
  std::set<std::string> taken_{std::string(device_marker) + '.'};
};

/// With a dtype, a float that is not a weight is float32, which holds any half exactly.
Tensor as_float32(const Tensor& x, const LoadOptions& options) {
  return options.dtype && is_real(x.dtype()) && x.dtype() != options.dtype ? x.to(float32) : x;
}

/// An exporter that knows the length folds a causal mask into an initializer.
bool is_mask(const Array& bias) {
  return std::ranges::any_of(bias.reals(), [](double value) { return value <= -1e4; });
}

void place_initializers(Definition& definition, nn::Module& module, const LoadOptions& options) {
  const Uses uses(definition.program);
  MemberNames names;
  for (const auto& [id, initializer] : std::exchange(definition.program.initializers, {})) {
    if (!uses.read.contains(id)) continue;
    const Array array = initializer.read();
    const bool is_weight = initializer.is_trainable && !uses.on_host.contains(id) &&
                           !uses.untrained.contains(id) && !uses.rotations.contains(id) &&
                           !(uses.biases.contains(id) && is_mask(array)) &&
                           (options.dtype || array.dtype != float64);
    if (!is_weight && array.numel() <= max_folded_elements) {
      definition.constants[id] = Array::of(as_float32(array.upload("cpu"), options));
      continue;
    }
    const std::string name = definition.members[id] = names.take(initializer.name, id);
    const Tensor tensor = array.upload(options.device);
    if (!is_weight) {
      module.add_buffer(name, as_float32(tensor, options), !initializer.name.empty());
    } else if (uses.angles.contains(id)) {
      module.add_parameter(name, as_float32(tensor, options));
    } else {
      module.add_parameter(name, tensor.to(options.dtype.value_or(array.dtype)));
    }
  }
}

/// The outputs that may be views of a weight or of an earlier output, which a write would change.
std::vector<bool> aliased_outputs(const Definition& definition) {
  const Graph& graph = definition.program.graph;
  std::unordered_map<Id, Id> bases;
  const auto base_of = [&](Id id) { return bases.contains(id) ? bases.at(id) : id; };
  for (const Node& node : graph.nodes) {
    if (node.op->kind != Kind::movement || node.op->input(0) != Input::data || node.inputs.empty())
      continue;
    for (const Id output : node.outputs) bases[output] = base_of(node.inputs[0]);
  }
  std::set<Id> seen;
  std::vector<bool> is_aliased;
  for (const Id output : graph.outputs) {
    const Id base = base_of(output);
    is_aliased.push_back(!seen.insert(base).second || definition.members.contains(base));
  }
  return is_aliased;
}

bool fits(const Tensor& x, const ValueInfo& info) {
  const bool is_same_kind =
      is_real(info.dtype) ? is_real(x.dtype()) : is_integer(info.dtype) && is_integer(x.dtype());
  if (x.dtype() != info.dtype && !is_same_kind) return false;
  if (!info.shape) return true;
  return std::ranges::equal(*info.shape, x.shape(), [](const Dimension& axis, std::int64_t size) {
    return axis.index() == 1 || std::get<0>(axis) == size;
  });
}

void check_inputs(const NamedTensors& given, const std::vector<ValueInfo>& declared) {
  std::vector<std::string> faults;
  for (const ValueInfo& info : declared) {
    const auto found = given.find(info.name);
    if (found == given.end()) {
      faults.push_back(fmt::format("{} is missing", to_string(info)));
    } else if (const Tensor& x = found->second; !fits(x, info)) {
      faults.push_back(fmt::format("{} was given {} {}", to_string(info), to_string(x.dtype()),
                                   to_string(x.shape())));
    }
  }
  for (const auto& entry : given) {
    if (std::ranges::count(declared, entry.first, &ValueInfo::name) > 0) continue;
    faults.push_back(fmt::format("{} is not an input", entry.first));
  }
  if (faults.empty()) return;
  fail<ArgumentError>("the inputs do not fit the ONNX model:\n  {}",
                      fmt::to_string(fmt::join(faults, "\n  ")));
}

/// A replay has no history, so a backward pass through it must fail rather than give no gradient.
void refuse_backward(Tensors& outputs, const Tensor& parameter) {
  for (Tensor& output : outputs) {
    if (!is_float(output.dtype())) continue;
    output = output.detach();
    autograd::record("onnx", output, {parameter}, {}, [](autograd::Backward&) {
      fail<UnsupportedError>("an ONNX model in evaluation mode has no gradients; call train()");
    });
  }
}

}  // namespace

std::string to_string(const ValueInfo& info) {
  std::string text = fmt::format("{}: {}", info.name, to_string(info.dtype));
  if (!info.shape) return text;
  std::vector<std::string> axes;
  for (const Dimension& axis : *info.shape) {
    axes.push_back(axis.index() == 0 ? std::to_string(std::get<0>(axis)) : std::get<1>(axis));
    if (axes.back().empty()) axes.back() = "?";
  }
  return fmt::format("{} [{}]", text, fmt::join(axes, ", "));
}

Model::Model(const std::filesystem::path& path, const LoadOptions& options) {
  if (options.dtype && !is_float(*options.dtype)) {
    fail<ArgumentError>("onnx::load: expected float32, float16 or bfloat16, but got {}",
                        to_string(*options.dtype));
  }
  add_buffer(device_marker, empty({0}, uint8, options.device), false);
  const auto definition = std::make_shared<Definition>();
  try {
    const std::string bytes = read_model_file(path);
    const ModelProto proto = parse_model(bytes);
    definition->program = lower(proto, path, options.dtype);
    definition->dtype = options.dtype;
    eliminate_common_subexpressions(definition->program);
    fuse_patterns(definition->program, options.dtype.value_or(float32) != float32);
    place_initializers(*definition, *this, options);
    definition->is_output_aliased = aliased_outputs(*definition);
  } catch (const ArgumentError& error) {
    fail<FileError>("{}: {}", path.string(), error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    fail<FileError>("{}: cannot read its weights: {}", path.string(), error.code().message());
  }
  interpreter_ = std::make_shared<Interpreter>(definition, *this);
  eval();
}

const std::vector<ValueInfo>& Model::inputs() const {
  return interpreter_->definition()->program.inputs;
}

const std::vector<ValueInfo>& Model::outputs() const {
  return interpreter_->definition()->program.outputs;
}

Device Model::device() const { return interpreter_->device(); }

NamedTensors Model::operator()(const NamedTensors& given) const {
  check_inputs(given, inputs());
  const LoadOptions options{interpreter_->definition()->dtype, interpreter_->device()};
  Tensors arguments;
  for (const ValueInfo& info : inputs()) {
    const Tensor& x = given.at(info.name);
    const bool is_kept = x.dtype() == options.dtype;
    arguments.push_back(
        as_float32(x.to(options.device).to(is_kept ? x.dtype() : info.dtype), options));
  }
  const bool is_eager = is_grad_enabled() &&
                        (is_training() || std::ranges::any_of(arguments, &Tensor::requires_grad));
  Tensors results = [&] {
    const GradScope scope(is_eager);
    return interpreter_->run(arguments, !is_eager);
  }();
  if (is_grad_enabled() && !is_eager) {
    const Tensor parameter = interpreter_->any_trained_parameter();
    if (parameter.defined()) refuse_backward(results, parameter);
  }
  NamedTensors named;
  for (std::size_t at = 0; at < results.size(); ++at) named[outputs()[at].name] = results[at];
  return named;
}

Model Model::rebuild() const {
  Model copy;
  for (const auto& [name, tensor] : named_parameters()) copy.add_parameter(name, tensor.detach());
  const NamedTensors persistent = state_dict();
  for (const auto& [name, tensor] : named_buffers()) {
    copy.add_buffer(name, tensor.detach(), persistent.contains(name));
  }
  copy.interpreter_ = std::make_shared<Interpreter>(interpreter_->definition(), copy);
  return copy;
}

}  // namespace tenslet::onnx
