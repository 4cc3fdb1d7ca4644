// What the planners share. Each one describes its operands as a `Space`, has that cut into pieces
// that fit the device's bindings, and adds a `Step` for each piece. To add a primitive, declare its
// `add_steps` here and write its file in shaders/. The planner of Softmax is the shortest example.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/webgpu/plan/plan.hpp"

namespace tenslet::webgpu {

using Planning = common::Planning<Target, Plan>;

/// Appends a step. It stays valid until the next is added.
Step& add_step(std::string name, std::string_view shader, const Space& piece,
               const Planning& planning);

/// A written operand in the workspace, which the caller adds to `space`. It is row-major over
/// `axes`, with its rows padded to whole packets.
Operand scratch_operand(const Space& space, std::string name, DType dtype,
                        const std::vector<std::size_t>& axes, const Planning& planning);

void add_steps(const ir::Map& map, const Planning& planning);
void add_steps(const ir::ForEach& each, const Planning& planning);
void add_steps(const ir::Copy& copy, const Planning& planning);
void add_steps(const ir::Reduce& reduce, const Planning& planning);
void add_steps(const ir::Gather& gather, const Planning& planning);
void add_steps(const ir::Scatter& scatter, const Planning& planning);
void add_steps(const ir::IndexedWrite& write, const Planning& planning);
void add_steps(const ir::Sort& sort, const Planning& planning);
void add_steps(const ir::Scan& scan, const Planning& planning);
void add_steps(const ir::Sample& sample, const Planning& planning);
void add_steps(const ir::Matmul& matmul, const Planning& planning);
void add_steps(const ir::QuantizedMatmul& matmul, const Planning& planning);
void add_steps(const ir::Dequantize& dequantize, const Planning& planning);
void add_steps(const ir::Softmax& softmax, const Planning& planning);
void add_steps(const ir::Norm& norm, const Planning& planning);
void add_steps(const ir::Quantize& quantize, const Planning& planning);
void add_steps(const ir::NormGradient& norm, const Planning& planning);
void add_steps(const ir::CrossEntropy& cross_entropy, const Planning& planning);
void add_steps(const ir::Attention& attention, const Planning& planning);
void add_steps(const ir::AttentionGradient& primitive, const Planning& planning);
void add_steps(const ir::CachedAttention& attention, const Planning& planning);
void add_steps(const ir::Resident& resident, const Planning& planning);

// Cutting, in split.cpp.

/// Throws UnsupportedError, with the size and the limit, unless one binding can show so many bytes.
void require_bindable(std::string_view operation, std::string_view what, std::int64_t bytes,
                      const Target& target);

/// Cuts along the `free` labels until every operand fits a binding, and visits the pieces. An
/// operand that is too spread out along the other axes passes through a compact copy. If even that
/// does not fit, it throws UnsupportedError, naming `operation`. The scratch memory that one visit
/// reserves serves the next again.
void for_each_piece(std::string_view operation, Space space, Labels free, const Planning& planning,
                    const std::function<void(const Space&)>& visit);

/// Cuts along `labels`, if that is where operands outgrow a binding, until `for_each_piece` can do
/// the rest. It is for axes that are summed or picked from, whose slices the planner must join.
std::vector<Space> slices_of(std::string_view operation, const Space& space, Labels labels,
                             const Target& target);

// Kernels built on shaders/elements.wgsl, in map.cpp.

/// Turns the axes labelled "row" into rows and columns, in the order of `leader` in memory.
void arrange_elements(Space& space, std::string_view leader);
/// Appends a step with a thread for each packet of the piece's rows and columns.
Step& add_element_step(std::string name, std::string_view shader, const Space& piece,
                       const Planning& planning);
/// Copies the bits of "input0" to "output0", and of "input1" to "output1" if they are there. All
/// the axes are labelled "row".
void add_copy(Space space, const Planning& planning);
/// Between float dtypes. The two may be one view.
void add_conversion(const View& from, const View& to, const Planning& planning);
/// Adds a view's bits as the operands "STEM0" and perhaps "STEM1", which are written if the stem is
/// "output". Returns how many.
std::int64_t add_words(Space& space, std::string_view stem, const View& view, Space::Runs runs);

/// Appends a step that is built on shaders/row.wgsl, in rows.cpp.
Step& add_row_step(std::string name, std::string_view shader, const Space& piece,
                   const Planning& planning);

// Expressions, in print.cpp.

/// "input0" for ("input", 0).
std::string numbered(std::string_view stem, std::size_t number);

/// Adds an operand that an expression loads or stores. An int64 becomes two, as shaders/i64.wgsl
/// has it.
void add_values(Space& space, const std::string& name, const View& view, Space::Runs runs,
                bool is_written = false);

/// The most rounds that loops take when an expression runs on one packet. They count towards
/// `max_rounds`.
std::int64_t loop_rounds(const ir::Expr& expr);

/// Gives a step what shaders/expression.wgsl needs. The expression's inputs are the operands
/// "input0" and so on, except that `is_given` makes input 0 an argument, and that any others among
/// the first `variables` are the shader's own variables of those names. Positions are read from the
/// operand "position".
void add_expression(Step& step, const ir::Expr& expr, bool is_given = false, int variables = 0);

}  // namespace tenslet::webgpu
