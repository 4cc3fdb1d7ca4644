// An operator is a row of a table: what it accepts, and a function of the public operations.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <tenslet/ops.hpp>

#include "graph.hpp"

namespace tenslet::onnx {

/// What flows along an edge: a tensor on the device, or an array that the host knows.
struct Value {
  Value() = default;
  Value(const Tensor& on_device)
      : dtype(on_device.dtype()), shape(on_device.shape()), tensor(on_device) {}
  Value(Array on_host)
      : dtype(on_host.dtype),
        shape(on_host.shape),
        array(std::make_shared<const Array>(std::move(on_host))) {}

  bool defined() const { return array != nullptr || tensor.defined(); }
  Tensor on(Device device) const { return array ? array->upload_compact(device) : tensor; }
  /// Waits for the device, unless the host knows it.
  Array read() const { return array ? *array : Array::of(tensor); }

  DType dtype = float32;
  Shape shape;
  Tensor tensor;
  std::shared_ptr<const Array> array;
};

using Values = std::vector<Value>;
using Tensors = std::vector<Tensor>;
using OptionalTensor = std::optional<Tensor>;

/// A node with its inputs. A number names an input, and a string an attribute. What is asked for
/// but missing throws ArgumentError.
class Call {
 public:
  Call(const Node& node, Values inputs, Device device);

  /// Runs the operator. An output that the node leaves out may be undefined.
  Tensors run() const;

  Device device() const { return device_; }
  std::int64_t opset() const { return node_.opset; }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool wants(int output) const {
    return output < output_count() && node_.outputs[output] != absent;
  }

  bool has(int input) const { return input < std::ssize(inputs_) && inputs_[input].defined(); }
  const Value& value(int input) const;
  /// On the device, and widened as the operator's kind says.
  Tensor operator[](int input) const;
  OptionalTensor optional(int input) const;
  Tensors tensors() const;
  /// The value of a float of one element, if the host knows it.
  std::optional<double> known_scalar(int input) const;
  /// Two operands, of which one is a number if it can be, so that it widens no half.
  std::pair<TensorOrNumber, TensorOrNumber> operands(int first, int second) const;

  /// These read an input on the host. A list that is left out is empty.
  Ints ints(int input) const;
  std::vector<double> reals(int input) const;
  std::int64_t integer(int input) const;
  double real(int input) const;

  bool has(std::string_view name) const { return node_.attributes.contains(name); }
  const AttributeProto& attribute(std::string_view name) const;
  const Ints& ints(std::string_view name) const { return attribute(name).ints; }
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = {}) const;
  /// As `integer`, for a size, which is from 1 to 2^30.
  std::int64_t count(std::string_view name, std::optional<std::int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, double fallback) const;
  std::string_view text(std::string_view name, std::string_view fallback = {}) const;
  DType dtype(std::string_view name, DType fallback) const;
  /// The attribute "axis", counted from the front of the first input.
  int axis(std::int64_t fallback) const;
  /// The attribute "axes", or the input that later opsets have in its place.
  Ints axes(int input) const { return has("axes") ? ints("axes") : ints(input); }

 private:
  const Node& node_;
  Values inputs_;
  Device device_;
};

/// How an operator uses an input.
enum class Input : char {
  data = 'd',
  /// Data that is never trained, such as a running mean or a scale of quantization.
  state = 's',
  /// Its elements decide a shape or an option, so the host must know them.
  host = 'h',
  /// Only its dtype and shape matter.
  type = 't',
  unsupported = '-',
};

enum class Kind : std::uint8_t {
  /// Narrow integers are widened for it, and its first result is narrowed again.
  arithmetic,
  /// As `arithmetic`, and what is broadcast in all its operands stays so in its result.
  elementwise,
  /// As `arithmetic`, but its results are positions, and are not narrowed.
  search,
  /// It takes any dtype as it is.
  movement,
  /// As `movement`, but it is never folded.
  random,
  /// As `movement`, but its result's size depends on the data, so it runs outside `compile`.
  dynamic,
  /// The interpreter runs it itself.
  control,
};

struct Operator {
  std::string_view name;
  /// The letter of an `Input` for each input. After "*" any number of data may follow.
  std::string_view inputs;
  /// Names between spaces. "name=a|b" allows only those values.
  std::string_view attributes;
  std::variant<Tensor (*)(const Call&), Tensors (*)(const Call&)> function;
  Kind kind = Kind::arithmetic;
  /// The oldest opset whose meaning it has.
  std::int64_t since = 7;

  Input input(std::size_t position) const;
  /// The attribute as a refusal names it, unless it is accepted.
  std::optional<std::string> objection(std::string_view key, const AttributeProto& value) const;
};

using Operators = std::vector<Operator>;

/// The operators that only patterns make. No file may name them.
inline constexpr std::string_view fused_domain = "tenslet.";

/// Null if there is none.
const Operator* find_operator(std::string_view name);

// Each family has a file of its own.
Operators attention_operators();
Operators elementwise_operators();
Operators indexing_operators();
Operators layer_operators();
Operators quantized_operators();
Operators reduction_operators();
Operators resampling_operators();
Operators shaping_operators();
Operators window_operators();

/// Throws an ArgumentError that says what was expected.
void expect(bool holds, std::string_view what);
/// An axis that may count from the end, counted from the front.
int checked_axis(std::int64_t axis, int rank);
/// The axes from `first` on, of a tensor of `rank` axes.
Dims axes_from(int first, int rank);
/// The dtype in which it is computed. Throws UnsupportedError if there is none.
DType widened(DType dtype);
/// x without the repeats of its broadcast axes.
Tensor compact(Tensor x);
/// The axes before `axis` become the rows, and the others the columns.
Tensor as_matrix(const Tensor& x, int axis);
/// A vector's view that broadcasts along `axis` of a tensor of `rank` axes.
Tensor along(const Tensor& vector, int axis, int rank);
/// `pad`, with what goes before and after each of x's last axes, in their order.
Tensor pad_last_axes(const Tensor& x, const Ints& before, const Ints& after, const Number& value);
/// The dtype in which two floats are multiplied: a half if either is one.
DType product_dtype(const Tensor& a, const Tensor& b);
/// `matmul` in that dtype. Integers are multiplied exactly.
Tensor product(const Tensor& a, const Tensor& b);

/// The activation that ends a fused product or convolution of ONNX Runtime's.
inline constexpr std::string_view activation_attribute =
    "activation=Clip|HardSigmoid|LeakyRelu|Relu|Sigmoid|Tanh ";
Tensor activate(std::string_view name, const Tensor& x, const std::vector<float>& parameters);

inline constexpr std::string_view convolution_attributes =
    "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape pads strides";
/// Convolves floats as the attributes of Conv say.
Tensor convolve(const Call& call, const Tensor& x, const Tensor& weight,
                const OptionalTensor& bias);

/// The float32 values of the bytes to which DynamicQuantizeLinear would round x.
Tensor dynamically_rounded(const Tensor& x);

/// The flag that `lower` sets on a node whose first input the file holds in 4 bits.
inline constexpr const char* four_bit_attribute = "is_four_bit";

/// The weight of a MatMulNBits: codes [out, blocks, block size], and the rest [out, blocks].
struct BlockWeight {
  Tensor codes;
  Tensor scales;
  Tensor zero_points;
};

BlockWeight unpack_blocks(const Call& call);

}  // namespace tenslet::onnx
