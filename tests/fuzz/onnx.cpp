#include <tenslet/onnx.hpp>

#include "fuzz/onnx_writer.hpp"
#include "fuzz/target.hpp"

namespace tenslet::fuzz {
namespace {

/// Each letter is the name of a value.
std::string node(const std::string& op, const std::string& inputs, char output,
                 const std::string& rest = "") {
  std::string message = field(4, op) + field(2, {output}) + rest;
  for (const char input : inputs) message += field(1, {input});
  return message;
}

std::string float_value(const std::string& name) {
  const std::string shape = field(1, field(2, "rows")) + field(1, integer(1, 2));
  return field(1, name) + field(2, field(1, integer(1, 1) + field(2, shape)));
}

std::string weight(const std::string& name, const std::string& elements) {
  return field(5, integer(1, 2) + integer(1, 2) + integer(2, 1) + field(8, name) + elements);
}

std::string model(const std::string& graph) {
  return field(7, graph + field(11, float_value("x")) + field(12, float_value("y"))) +
         field(8, integer(2, 17)) + field(8, field(1, "local") + integer(2, 1));
}

Strings seeds(const testing::Scratch&) {
  const std::string ones(16, '\1');
  const std::string external = integer(14, 1) + field(13, field(1, "location") + field(2, "data")) +
                               field(13, field(1, "offset") + field(2, "0"));
  const std::string attention =
      field(1, node("MatMul", "xw", 's')) +
      field(1, node("Softmax", "s", 'p', attribute("axis", integer(3, 1)))) +
      field(1, node("MatMul", "pw", 'y'));
  const std::string branch =
      field(6, field(1, node("Relu", "x", 'r')) + field(12, float_value("r")));
  const std::string choice =
      field(5, integer(2, 9) + field(8, "c") + integer(5, 1)) +
      field(1, node("If", "c", 'i',
                    attribute("then_branch", branch) + attribute("else_branch", branch))) +
      field(1, node("Twice", "i", 'y', field(7, "local")));
  const std::string function = field(1, "Twice") + field(10, "local") + field(4, "a") +
                               field(5, "b") + field(7, node("Add", "aa", 'b'));
  return {model(attention + weight("w", field(9, ones))),
          joined({model(attention + weight("w", external)), ones}),
          model(choice) + field(25, function)};
}

void read_model(const std::filesystem::path& folder) {
  const onnx::Model loaded(folder / "model.onnx", {.device = "cpu"});
  expect(!loaded.outputs().empty(), "a model has an output");
}

}  // namespace

std::vector<Target> onnx_targets() {
  return {{"onnx", {"model.onnx", "data"}, seeds, read_model, mutate_number}};
}

}  // namespace tenslet::fuzz
