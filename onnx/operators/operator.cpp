#include "operators/operator.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include <tenslet/shaping.hpp>

namespace tenslet::onnx {
namespace {

std::vector<std::string> words(std::string_view text, char separator) {
  std::vector<std::string> found;
  while (!text.empty()) {
    const std::size_t length = std::min(text.find(separator), text.size());
    found.emplace_back(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return found;
}

Operators control_operators() {
  return {
      {"Constant", "", "value value_float value_floats value_int value_ints", {}, Kind::control, 1},
      {"If", "h", "else_branch then_branch", {}, Kind::control},
      {"Loop", "hh*", "body", {}, Kind::control},
      {"Scan",
       "*",
       "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
       "scan_output_directions",
       {},
       Kind::control,
       9},
  };
}

const std::map<std::string_view, Operator>& registry() {
  static const auto table = [] {
    std::map<std::string_view, Operator> rows;
    for (const auto family :
         {attention_operators, control_operators, elementwise_operators, indexing_operators,
          layer_operators, quantized_operators, reduction_operators, resampling_operators,
          shaping_operators, window_operators}) {
      for (const Operator& row : family()) rows.emplace(row.name, row);
    }
    return rows;
  }();
  return table;
}

bool widens(Kind kind) { return kind <= Kind::search; }

Shape broadcast_shape(const Values& values) {
  Shape shape;
  for (const Value& value : values) {
    while (shape.size() < value.shape.size()) shape.insert(0, 1);
    for (int axis = -value.shape.size(); axis < 0; ++axis) {
      if (shape[axis] == 1) shape[axis] = value.shape[axis];
      if (value.shape[axis] == 1 || value.shape[axis] == shape[axis]) continue;
      fail<ArgumentError>("{} and {} do not broadcast", to_string(shape), to_string(value.shape));
    }
  }
  return shape;
}

template <class T>
T only(const std::vector<T>& values) {
  if (values.size() != 1) fail<ArgumentError>("expected one value, but got {}", values.size());
  return values[0];
}

}  // namespace

Call::Call(const Node& node, Values inputs, Device device)
    : node_(node), inputs_(std::move(inputs)), device_(device) {}

Tensors Call::run() const {
  const Operator& op = *node_.op;
  const Shape broadcast = op.kind == Kind::elementwise ? broadcast_shape(inputs_) : Shape();
  Tensors results = op.function.index() == 0 ? Tensors{std::get<0>(op.function)(*this)}
                                             : std::get<1>(op.function)(*this);
  results.resize(std::max<std::size_t>(node_.outputs.size(), 1));
  for (int output = 0; output < output_count(); ++output) {
    if (wants(output) && !results[output].defined()) {
      fail<UnsupportedError>("its output {} is not supported", output);
    }
  }
  Tensor& first = results[0];
  if (!first.defined()) return results;
  if (op.kind == Kind::arithmetic || op.kind == Kind::elementwise) {
    const auto source = std::ranges::find_if(
        inputs_, [](const Value& input) { return input.defined() && input.dtype != bool_; });
    if (source != inputs_.end() && is_integer(source->dtype) && is_integer(first.dtype())) {
      first = first.to(source->dtype);
    }
  }
  if (op.kind == Kind::elementwise && first.shape() != broadcast) first = first.expand(broadcast);
  return results;
}

const Value& Call::value(int input) const {
  if (!has(input)) fail<ArgumentError>("its input {} is missing", input);
  return inputs_[input];
}

Tensor Call::operator[](int input) const {
  Tensor x = value(input).on(device_);
  if (node_.op->kind == Kind::elementwise) x = compact(x);
  return widens(node_.op->kind) ? x.to(widened(x.dtype())) : x;
}

OptionalTensor Call::optional(int input) const {
  return has(input) ? OptionalTensor((*this)[input]) : std::nullopt;
}

Tensors Call::tensors() const {
  Tensors all{(*this)[0]};
  for (int input = 1; input < std::ssize(inputs_); ++input) all.push_back((*this)[input]);
  return all;
}

std::optional<double> Call::known_scalar(int input) const {
  const Value& given = value(input);
  if (!given.array || !is_float(given.dtype) || given.array->numel() != 1) return {};
  return given.array->reals()[0];
}

std::pair<TensorOrNumber, TensorOrNumber> Call::operands(int first, int second) const {
  const auto as_number = [&](int input, int other) -> std::optional<double> {
    const std::optional<double> number = known_scalar(input);
    if (!number || !is_float(value(other).dtype)) return {};
    // The least float32, with which masks are filled, must stay finite in half precision.
    const double limit = value(other).dtype == float16 ? 65504 : 0x1.fep127;
    const bool saturates = value(other).dtype != float32 && std::abs(*number) > 1e8;
    return saturates && std::isfinite(*number) ? std::clamp(*number, -limit, limit) : number;
  };
  if (const auto number = as_number(second, first)) return {(*this)[first], *number};
  if (const auto number = as_number(first, second)) return {*number, (*this)[second]};
  return {(*this)[first], (*this)[second]};
}

Ints Call::ints(int input) const { return has(input) ? value(input).read().ints() : Ints(); }

std::vector<double> Call::reals(int input) const {
  return has(input) ? value(input).read().reals() : std::vector<double>();
}

std::int64_t Call::integer(int input) const { return only(value(input).read().ints()); }

double Call::real(int input) const { return only(value(input).read().reals()); }

const AttributeProto& Call::attribute(std::string_view name) const {
  static const AttributeProto none;
  const auto found = node_.attributes.find(name);
  return found == node_.attributes.end() ? none : *found->second;
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> fallback) const {
  if (has(name)) return only(ints(name));
  if (!fallback) fail<ArgumentError>("its attribute {} is missing", name);
  return *fallback;
}

std::int64_t Call::count(std::string_view name, std::optional<std::int64_t> fallback) const {
  const std::int64_t size = integer(name, fallback);
  if (size < 1 || size > 1 << 30) fail<ArgumentError>("its {} cannot be {}", name, size);
  return size;
}

bool Call::flag(std::string_view name, bool fallback) const { return integer(name, fallback) != 0; }

double Call::real(std::string_view name, double fallback) const {
  return has(name) ? only(attribute(name).floats) : fallback;
}

std::string_view Call::text(std::string_view name, std::string_view fallback) const {
  if (!has(name)) return fallback;
  expect(attribute(name).strings.size() == 1, "an attribute to be one string");
  return attribute(name).strings[0];
}

DType Call::dtype(std::string_view name, DType fallback) const {
  const std::int64_t data_type = integer(name, 0);
  if (data_type == 0) return fallback;
  if (const std::optional<DType> found = dtype_for(data_type)) return *found;
  fail<UnsupportedError>("the type {} is not supported", data_type_name(data_type));
}

int Call::axis(std::int64_t fallback) const {
  return checked_axis(integer("axis", fallback), value(0).shape.size());
}

Input Operator::input(std::size_t position) const {
  if (position >= inputs.find('*')) return Input::data;
  return position < inputs.size() ? static_cast<Input>(inputs[position]) : Input::unsupported;
}

std::optional<std::string> Operator::objection(std::string_view key,
                                               const AttributeProto& value) const {
  for (const std::string& entry : words(attributes, ' ')) {
    const std::vector<std::string> parts = words(entry, '=');
    if (parts[0] != key) continue;
    if (parts.size() == 1) return {};
    std::vector<std::string> given = value.strings;
    for (const std::int64_t number : value.ints) given.push_back(std::to_string(number));
    for (const float number : value.floats) given.push_back(fmt::format("{}", number));
    const std::vector<std::string> allowed = words(parts[1], '|');
    for (const std::string& text : given) {
      if (std::ranges::count(allowed, text) == 0) return fmt::format("{}={}", key, text);
    }
    return {};
  }
  return std::string(key);
}

const Operator* find_operator(std::string_view name) {
  const auto found = registry().find(name);
  return found == registry().end() ? nullptr : &found->second;
}

std::vector<OperatorInfo> operators() {
  std::vector<OperatorInfo> infos;
  for (const auto& [name, row] : registry()) {
    if (name.starts_with(fused_domain)) continue;
    infos.push_back({std::string(name), words(row.attributes, ' ')});
  }
  return infos;
}

void expect(bool holds, std::string_view what) {
  if (!holds) fail<ArgumentError>("expected {}", what);
}

int checked_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail<ArgumentError>("axis {} is out of range for {} axes", axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dims axes_from(int first, int rank) {
  Dims axes;
  for (int axis = first; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

DType widened(DType dtype) {
  if (is_arithmetic(dtype)) return dtype;
  if (dtype == float64) {
    fail<UnsupportedError>("nothing is computed in float64; load the model with dtype float32");
  }
  if (dtype == uint64 || is_fp8(dtype)) {
    fail<UnsupportedError>("nothing is computed in {}", to_string(dtype));
  }
  return dtype == uint32 ? int64 : int32;
}

Tensor compact(Tensor x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.strides()[axis] == 0 && x.size(axis) > 1) x = x.slice(axis, 0, 1);
  }
  return x;
}

Tensor along(const Tensor& vector, int axis, int rank) {
  Shape shape = Shape::filled(rank, 1);
  shape[checked_axis(axis, rank)] = vector.numel();
  return vector.reshape(shape);
}

Tensor pad_last_axes(const Tensor& x, const Ints& before, const Ints& after, const Number& value) {
  Ints amounts;
  for (std::size_t at = before.size(); at-- > 0;) {
    amounts.insert(amounts.end(), {before[at], after.at(at)});
  }
  const bool is_none = std::ranges::count(amounts, 0) == std::ssize(amounts);
  return is_none ? x : pad(x, amounts, {.value = value});
}

DType product_dtype(const Tensor& a, const Tensor& b) {
  return b.dtype() == float32 ? a.dtype() : b.dtype();
}

Tensor product(const Tensor& a, const Tensor& b) {
  if (is_float(a.dtype())) return matmul(a.to(product_dtype(a, b)), b.to(product_dtype(a, b)));
  if (b.rank() == 1) return sum(a * b, -1).to(a.dtype());
  if (a.rank() == 1) return sum(a.unsqueeze(-1) * b, -2).to(a.dtype());
  return sum(a.unsqueeze(-1) * b.unsqueeze(-3), -2).to(a.dtype());
}

}  // namespace tenslet::onnx
