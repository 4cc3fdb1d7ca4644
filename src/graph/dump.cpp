// A plan as text.
#include <array>
#include <string_view>

#include "base/check.hpp"
#include "base/shape.hpp"
#include "graph/passes.hpp"

namespace tenslet::graph {
namespace {

/// In the order of the enumeration.
constexpr std::array<std::string_view, 5> kind_names{"argument", "captured", "result", "temporary",
                                                     "arena"};

class Describer {
 public:
  explicit Describer(const Graph& graph) {
    std::array<int, kind_names.size()> counts{};
    for (const Buffer& buffer : graph.buffers) {
      const auto kind = static_cast<std::size_t>(buffer.kind);
      names_.emplace_back(kind_names[kind]);
      const int number = counts[kind]++;
      if (buffer.kind != Buffer::Kind::arena || number > 0) names_.back() += std::to_string(number);
    }
  }

  std::string place(const Ref& ref) const {
    const std::string& name = names_[ref.buffer];
    return ref.offset == 0 ? name : fmt::format("{}+{}", name, ref.offset);
  }

  /// "    read  argument0 float32 [2, 3]", with the strides unless they are row-major.
  std::string line(std::string_view label, const Ref& ref) const {
    const ir::Operand& layout = ref.layout;
    std::string text = fmt::format("{}{} {} {}", label, place(ref), layout.dtype, layout.shape);
    if (layout.strides != contiguous_strides(layout.shape)) {
      text += fmt::format(" by {}", layout.strides);
    }
    return text + '\n';
  }

 private:
  std::vector<std::string> names_;
};

}  // namespace

std::string dump(const Graph& graph) {
  const Describer describer(graph);
  std::string text;
  int launches = 0;
  for (const Node& node : graph.nodes) {
    launches += node.kernel->launches;
    text += fmt::format("{} ({})\n", node.kernel->name, node.name);
    for (const Ref& input : node.inputs) text += describer.line("  read  ", input);
    for (const Ref& output : node.outputs) text += describer.line("  write ", output);
    if (node.kernel->workspace_bytes > 0) {
      text += fmt::format("  work  {} {} bytes\n", describer.place(node.workspace),
                          node.kernel->workspace_bytes);
    }
  }
  for (const Ref& result : graph.results) text += describer.line("return ", result);

  std::int64_t arena_bytes = 0;
  for (const Buffer& buffer : graph.buffers) {
    if (buffer.kind == Buffer::Kind::arena) arena_bytes += buffer.bytes;
  }
  const std::string where = launches > 0 ? " on " + to_string(graph.context->device()) : "";
  return fmt::format("{} launch{}{}, with an arena of {} bytes\n{}", launches,
                     launches == 1 ? "" : "es", where, arena_bytes, text);
}

}  // namespace tenslet::graph
