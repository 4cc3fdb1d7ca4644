// ONNX's operators are run, since they check their attributes and shapes only then. An input is one
// node as text, which keeps its mutants valid as protobuf: an operator, and then any of these
// words.
//
//     f2,3  h2,3  l2,3  u2,3  b2,3   an input of that shape: float, half, long, uint8 or bool
//     i1,2  r0.5,2                   a constant list of integers or reals
//     n3    s0.5                     a constant of rank zero
//     _                              an input that is left out
//     >                              one more output
//     axis=1,2  mode=edge  alpha=0.5 an attribute
#include <array>
#include <cmath>
#include <cstdlib>
#include <sstream>

#include <tenslet/memory.hpp>
#include <tenslet/onnx.hpp>
#include <tenslet/ops.hpp>

#include "fuzz/onnx_writer.hpp"
#include "fuzz/target.hpp"

namespace tenslet::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t float_type = 1;
constexpr std::int64_t long_type = 7;

struct InputType {
  char letter;
  std::int64_t number;
  DType dtype;
};

constexpr std::array<InputType, 5> input_types{{{'f', float_type, float32},
                                                {'h', 10, float16},
                                                {'l', long_type, int64},
                                                {'u', 2, uint8},
                                                {'b', 9, bool_}}};

Strings items_of(const std::string& list) {
  Strings items;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

/// A field with the number `whole` or `reals` for each item.
std::string numbers(const Strings& items, bool is_real, std::uint32_t whole, std::uint32_t reals) {
  std::string fields;
  for (const std::string& item : items) {
    // Smaller sizes are quick, and larger ones must be refused.
    if (const double size = std::abs(std::strtod(item.c_str(), nullptr));
        size > 1000 && size < 1e9) {
      throw UnsupportedError("a large result fairly takes much time and memory");
    }
    fields += is_real ? real(reals, std::strtof(item.c_str(), nullptr))
                      : integer(whole, std::strtoll(item.c_str(), nullptr, 10));
  }
  return fields;
}

std::string value_info(const std::string& name, std::int64_t type) {
  return field(1, name) + field(2, field(1, integer(1, type)));
}

struct Node {
  explicit Node(const std::string& text) {
    std::istringstream words(text);
    std::string op;
    words >> op;
    const std::size_t dot = op.rfind('.');
    if (dot != std::string::npos) node += field(7, op.substr(0, dot));
    node += field(4, op.substr(dot + 1));
    add_output();
    for (std::string word; words >> word;) add(word);
  }

  void add(const std::string& word) {
    if (const std::size_t equals = word.find('='); equals != std::string::npos) {
      const std::string value = word.substr(equals + 1);
      const bool is_text = value.find_first_not_of("0123456789-.,") != std::string::npos;
      const bool is_real = value.find('.') != std::string::npos;
      node += attribute(word.substr(0, equals),
                        is_text ? field(4, value) : numbers(items_of(value), is_real, 8, 7));
    } else if (word == ">") {
      add_output();
    } else {
      const std::string name = word == "_" ? "" : "x" + std::to_string(++values);
      node += field(1, name);
      if (!name.empty()) add_input(name, word[0], items_of(word.substr(1)));
    }
  }

  void add_output() {
    const std::string name = "y" + std::to_string(++values);
    node += field(2, name);
    graph += field(12, value_info(name, float_type));
  }

  void add_input(const std::string& name, char letter, const Strings& items) {
    const auto* type = std::ranges::find(input_types, letter, &InputType::letter);
    if (type == input_types.end()) {
      const bool is_real = letter == 'r' || letter == 's';
      const std::string shape = letter == 'n' || letter == 's' ? "" : integer(1, std::ssize(items));
      graph += field(5, field(8, name) + shape + integer(2, is_real ? float_type : long_type) +
                            numbers(items, is_real, 7, 4));
      return;
    }
    Shape shape;
    for (const std::string& size : items) {
      shape.push_back(std::strtoll(size.c_str(), nullptr, 10) & 63);
    }
    graph += field(11, value_info(name, type->number));
    const Tensor elements = zeros(shape, float32, "cpu");
    if (elements.numel() > 20'000) throw UnsupportedError("a large input is fairly slow");
    inputs[name] = (elements + 1).to(type->dtype);
  }

  std::string model() const {
    return field(7, graph + field(1, node)) + field(8, integer(2, 23)) +
           field(8, field(1, "com.microsoft") + integer(2, 1));
  }

  std::string node;
  std::string graph;
  NamedTensors inputs;
  int values = 0;
};

void run_node(const fs::path& folder) {
  // A node may fairly ask for a large result.
  set_memory_limit(reserved_bytes("cpu") + (16 << 20), "cpu");
  const std::shared_ptr<void> lift(nullptr, [](void*) { set_memory_limit(std::nullopt, "cpu"); });
  try {
    const Node node(testing::read_file(folder / "node"));
    std::ofstream(folder / "model.onnx", std::ios::binary) << node.model();
    const onnx::Model model(folder / "model.onnx", {.device = "cpu"});
    for (const auto& [name, output] : model(node.inputs)) output.to_vector<float>();
  } catch (const Error& error) {
    expect(dynamic_cast<const DeviceError*>(&error) == nullptr, "no node is the device's fault");
    throw FileError(error.what());
  }
}

/// Changes a number, the operator or a word, or adds an attribute that the operator takes.
std::string mutate_node(std::string input, std::minstd_rand& random) {
  static const std::vector<onnx::OperatorInfo> operators = onnx::operators();
  // clang-format off
  static constexpr std::array awkward{
      "0", "1", "2", "3", "5", "-1", "-2", "-9", "1,1", "", "1000", "1073741824", "2147483648",
      "4611686018427387904", "9223372036854775807", "-9223372036854775808"};
  // clang-format on
  const auto any = [&](const auto& list) { return list[random() % list.size()]; };
  const std::size_t name_end = std::min(input.find(' '), input.size());
  const auto op =
      std::ranges::find(operators, input.substr(0, name_end), &onnx::OperatorInfo::name);
  const auto choice = random() % 8;
  if (choice == 0) return input.replace(0, name_end, any(operators).name);
  if (choice == 1) return mutate_words(input, random);
  if (choice == 2 && op != operators.end() && !op->attributes.empty()) {
    std::string attribute = any(op->attributes);
    std::ranges::replace(attribute, '|', ',');
    const std::size_t equals = attribute.find('=');
    return input + " " + attribute.substr(0, equals) + "=" +
           (equals == std::string::npos ? any(awkward)
                                        : any(items_of(attribute.substr(equals + 1))));
  }
  constexpr const char* digits = "-0123456789";
  const std::size_t start = input.find_first_of(digits, random() % (input.size() + 1));
  if (start == std::string::npos) return input;
  return input.replace(start, input.find_first_not_of(digits, start) - start, any(awkward));
}

Strings seeds(const testing::Scratch&) {
  return {"Attention f1,2,3,8 f1,1,4,8 f1,1,4,8 b3,4 is_causal=1",
          "AveragePool f1,2,5,5 kernel_shape=2,2 pads=1,0,1,0 strides=2,1 ceil_mode=1",
          "BatchNormalization f2,3,2 f3 f3 f3 f3",
          "CenterCropPad f3,4 i2,6 axes=0,1",
          "Col2Im f1,4,9 i4,4 i2,2 strides=1,1",
          "Compress f3,2 b3 axis=0",
          "Concat f2,3 f2,1 axis=1",
          "Conv f1,4,5,5 f2,2,3,3 f2 group=2 dilations=1,2 pads=1,1,1,1 strides=1,2",
          "ConvInteger u1,1,3,3 u1,1,2,2 u",
          "ConvTranspose f1,2,3 f2,1,2 strides=2 output_padding=1 pads=0,1",
          "CumSum f2,3 n1 reverse=1",
          "DFT f1,4,1 n8 n1 onesided=1",
          "DepthToSpace f1,4,2,2 blocksize=2",
          "DequantizeLinear u2,4 f2,2 u2,2 axis=1 block_size=2",
          "Einsum f2,3 f3,4 equation=...j,jk->...k",
          "Expand f3,1 i2,1,4",
          "EyeLike f3,4 k=1",
          "Gather f3,2 i2,-1 axis=0",
          "GatherND f2,3,2 l2,1 batch_dims=1",
          "GridSample f1,1,3,3 f1,2,2,2 mode=linear padding_mode=reflection",
          "GroupNormalization f1,4,2 f4 f4 num_groups=2",
          "HannWindow n8",
          "LRN f1,4,2,2 size=3",
          "LSTM f2,1,3 f1,8,3 f1,8,2 f1,16 _ f1,1,2 hidden_size=2 > >",
          "MaxPool f1,1,4,4 kernel_shape=2,2 dilations=1,2 >",
          "NonMaxSuppression f1,3,4 f1,2,3 i2 r0.5 r0.1",
          "OneHot l3 n4 r0,1 axis=0",
          "Pad f2,3 i1,2 s1 i1 mode=reflect",
          "Range n1 n9 n2",
          "ReduceMean f2,3 i1 keepdims=0",
          "Reshape f2,6 i0,3,-1",
          "Resize f1,1,3,3 _ r1,1,2,0.5 mode=cubic",
          "Resize f1,1,3,3 _ _ i2,5 axes=2,3 mode=nearest",
          "ReverseSequence f3,2 l2 batch_axis=1 time_axis=0",
          "RotaryEmbedding f1,2,8 f4,2 f4,2 l1,2 num_heads=2 rotary_embedding_dim=4",
          "STFT f1,16,1 n4 f8 n8",
          "ScatterElements f3,2 l1,2 f1,2 axis=0 reduction=add",
          "ScatterND f3,2 l1,1 f1,2",
          "Slice f4,5 i3,0 i0,9 i0,1 i-1,2",
          "SoftmaxCrossEntropyLoss f2,3 l2 f3 ignore_index=0 >",
          "Split f2,5 i2,3 axis=1 >",
          "TensorScatter f1,4,2 f1,2,2 l1 axis=1 mode=circular",
          "Tile f2,3 i2,1",
          "TopK f2,5 i2 axis=1 >",
          "Transpose f2,3,1 perm=2,0,1",
          "Trilu f3,3 n1",
          "Unique f2,3 axis=1 > > >",
          "Unsqueeze f2 i0,-1",
          "com.microsoft.Attention f1,2,8 f8,24 f24 num_heads=2",
          "com.microsoft.GatherBlockQuantized u4,32 l2 f4,2 bits=8 block_size=16",
          "com.microsoft.GroupQueryAttention f1,2,16 f1,2,8 f1,2,8 _ _ l1 n2 num_heads=2 "
          "kv_num_heads=1 > >",
          "com.microsoft.MatMulNBits f2,32 u4,1,16 f4 K=32 N=4 bits=4 block_size=32",
          "com.microsoft.MultiHeadAttention f1,2,8 f1,3,8 f1,3,8 num_heads=2"};
}

}  // namespace

std::vector<Target> onnx_operator_targets() {
  return {{"onnx_operators", {"node"}, seeds, run_node, mutate_node}};
}

}  // namespace tenslet::fuzz
