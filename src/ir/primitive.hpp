// The primitives: all that a back end has to run.
//
// Operands may have any strides, and are already broadcast to the shapes given here. No output is
// empty, or overlaps itself or another. An output overlaps an input only where a primitive says so,
// and then as the very same view.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include <tenslet/settings.hpp>
#include <tenslet/weight_format.hpp>

#include "ir/expr.hpp"
#include "ir/operand.hpp"
#include "ir/windows.hpp"

namespace tenslet::ir {

/// Runs `body` on each element. All operands have one shape and loadable dtypes. There may be no
/// inputs, and several outputs. An output may be an input.
struct Map {
  Expr body;

  friend bool operator==(const Map&, const Map&) = default;
};

/// Copies one input to one output of its shape, casting as `Tensor::to` describes. It serves the
/// storage dtypes, which an expression cannot load. Between equal dtypes it keeps every bit.
struct Copy {
  friend bool operator==(const Copy&, const Copy&) = default;
};

/// Reduces the one result of `prologue` over the last `axes` axes of the inputs, which number one
/// or more and share a shape. The one output has the leading axes alone. `axes` may be zero, and
/// under `sum`, `mean` and `prod` the reduced axes may be empty. `mean` is of f32 only. Values are
/// combined in the result's type.
struct Reduce {
  enum class Kind : std::uint8_t { sum, mean, max, min, argmax, prod };

  Kind kind;
  int axes;
  Expr prologue;

  friend bool operator==(const Reduce&, const Reduce&) = default;
};

/// out[i...] = source[i..., indices[i...]], for inputs (source, indices). The source has the
/// output's dtype, which is any, and its shape with one more axis, which is not empty. Indices are
/// int32 or int64. One out of range gives zero, and a fault that the stream reports. Scalar 0 is
/// the `Indexer` that the report names.
struct Gather {
  friend bool operator==(const Gather&, const Gather&) = default;
};

/// out[i...] is the sum over t, in f32 and in that order, of weights[i..., t] times source[i...,
/// indices[i..., t]], for inputs (source, indices, weights). Each has the output's shape with one
/// more axis, which is not empty. The source and the output are of any float dtypes, the indices
/// are int32 and in range, and the weights are f32. Unless there are just two terms, one whose
/// weight is zero is left out, even if it is not finite. It is optional, whatever the operands.
struct Resample {
  friend bool operator==(const Resample&, const Resample&) = default;
};

/// out[i..., r, c] is the sum, in f32 and in a fixed order, of source[i..., j, c] over the j for
/// which indices[i..., j] is r. Inputs are a float source [batch..., count, width], indices
/// [batch..., count] as Gather's, and perhaps a float tensor of the output's shape that the sums
/// are added to, which the output may be. The output is [batch..., size, width], of any float
/// dtype. count > 0. A row whose index is out of range is left out, and is a fault as Gather's.
struct Scatter {
  friend bool operator==(const Scatter&, const Scatter&) = default;
};

/// out[i..., indices[i..., j], c] = source[i..., j, c], and of equal indices the last j wins. The
/// inputs are a source [batch..., count, width] of any dtype, indices [batch..., count] as
/// Gather's, and the very view that is the output, [batch..., size, width], whose other rows stay
/// as they are. count > 0. A row whose index is out of range is left out, and is a fault.
struct IndexedWrite {
  friend bool operator==(const IndexedWrite&, const IndexedWrite&) = default;
};

/// Sorts the one input [rows..., n] along its last axis, and keeps the first k <= n of each row.
/// The outputs are [rows..., k]: the elements, and their int32 positions, so n is below 2^31. The
/// dtype is a float, int32, int64 or bool. NaN is greater than every number, all NaNs are equal,
/// and so are the two zeros. Equal elements keep their order, in either direction.
struct Sort {
  bool descending = false;

  friend bool operator==(const Sort&, const Sort&) = default;
};

/// For inputs (sequence [rows, n], values [rows, count]) of one arithmetic dtype, the int32 output
/// [rows, count] says how many elements of its row come before each value. Rows ascend as Sort
/// leaves them, and n is in [1, 2^31). It is optional.
struct Search {
  /// Whether the elements that equal a value come before it.
  bool right = false;

  friend bool operator==(const Search&, const Search&) = default;
};

/// The inclusive scan of one input [rows..., n] along its last axis, into an output of its shape.
/// n is below 2^31. Both are floats, which are combined in f32 or better and in an order that the
/// layouts fix. Or each is int32, int64 or bool, and they are combined as the output's integers,
/// which wrap and are no narrower than the input's. Under `max` and `min` NaN wins. `logsumexp` is
/// of floats, and an output of bool is for `max` and `min`.
struct Scan {
  enum class Kind : std::uint8_t { sum, prod, max, min, logsumexp };

  Kind kind = Kind::sum;
  /// Whether it runs from the last element to the first, as gradients do.
  bool reverse = false;

  friend bool operator==(const Scan&, const Scan&) = default;
};

/// Multiplies inputs a [batch..., m, k] and b [batch..., k, n] of one float dtype, or each of
/// either FP8 dtype, with k > 0, and runs `epilogue` on each element. Its input 0 is the f32
/// product, and its input 1 + i is the primitive's input 2 + i. Those inputs and the outputs are
/// [batch..., m, n], of loadable dtypes. An output may be one of the epilogue's inputs. The
/// epilogue does not use positions.
struct Matmul {
  Expr epilogue = Expr::identity(Type::f32);
  Settings settings{};

  friend bool operator==(const Matmul&, const Matmul&) = default;
};

/// As Matmul, for inputs a [m, k] of a float dtype and b, whose transpose [n, k] is quantized as
/// ir/quantized.hpp lays it out. b is contiguous, and aligned to 16 bytes. It is optional.
struct QuantizedMatmul {
  Expr epilogue = Expr::identity(Type::f32);
  WeightFormat format = WeightFormat::q4_0;
  KernelPath path = KernelPath::sm90;

  friend bool operator==(const QuantizedMatmul&, const QuantizedMatmul&) = default;
};

/// Unpacks a matrix, which is input 0 and is as QuantizedMatmul's b, into a float output [rows,
/// columns]. Values are computed in f32, and rounded once. With a second input, indices [rows] as
/// Gather's, it unpacks the rows that they name, and scalar 0 is the matrix's number of rows, an
/// i32. An index out of range gives zeros, and is a fault of `Indexer::embedding`.
struct Dequantize {
  WeightFormat format = WeightFormat::q4_0;

  friend bool operator==(const Dequantize&, const Dequantize&) = default;
};

/// As the operation `sample`. Inputs are float logits [rows, n] with n > 0, then the members of
/// `SampleSettings` in their order. The output is int32 [rows].
struct Sample {
  friend bool operator==(const Sample&, const Sample&) = default;
};

/// Along the last axis of one float input, into an output of its shape and dtype.
struct Softmax {
  bool log = false;

  friend bool operator==(const Softmax&, const Softmax&) = default;
};

/// Layer or RMS norm along the last axis. The inputs are x, then those present of: a residual of
/// x's shape, a weight [n] and a bias [n]. All are of float dtypes. Scalar 0 is epsilon. With a
/// residual, x + residual is normalised, and a second output, if there is one, receives that sum.
struct Norm {
  /// False for RMS norm.
  bool centred = true;
  bool has_residual = false;
  bool has_weight = false;
  bool has_bias = false;

  friend bool operator==(const Norm&, const Norm&) = default;
};

/// Quantizes each row of a float x [rows..., n], by the two steps of ir/fp8.hpp. The outputs are
/// FP8 [rows..., n] and the f32 scales [rows...].
///
/// With a `norm`, which has no residual, the inputs and the scalar are that norm's, and its result
/// is what is quantized. A third output, if there is one, receives that result, which is then
/// quantized as it is stored.
struct Quantize {
  std::optional<Norm> norm{};

  friend bool operator==(const Quantize&, const Quantize&) = default;
};

/// Inputs are a norm's x [rows..., n] and its result's gradient, then those present of: the weight
/// [n], the bias [n], and an addend of x's shape. Scalar 0 is epsilon. The outputs are x's gradient
/// plus the addend, then those wanted of: the weight's gradient [n], the bias's, the sum of the
/// first output's rows [n], and the norm's result. All are of float dtypes.
struct NormGradient {
  bool centred = true;
  bool has_weight = false;
  bool has_addend = false;
  bool wants_weight = false;
  bool wants_bias = false;
  /// These three come only from the graph's passes, so a back end may veto them. Only the norm's
  /// result needs the bias.
  bool wants_sums = false;
  bool wants_result = false;
  bool has_bias = false;

  friend bool operator==(const NormGradient&, const NormGradient&) = default;
};

/// Inputs are float logits [rows..., n], with n > 0, and targets [rows...] as Gather's indices. The
/// outputs are f32 [rows...]: the loss, the largest logit, and the log of the sum of exp(logit -
/// largest). A row whose target is `ignored` has a loss of zero. One out of range is taken as
/// ignored, and is a fault.
///
/// With `wants_gradient`, which a back end may veto, a third input is the losses' gradient, f32
/// [rows...]. A fourth output, which may be the logits, receives theirs in their dtype. It is zero
/// in a row that is ignored or whose loss has a gradient of zero, whatever the row holds.
struct CrossEntropy {
  std::int64_t ignored = -100;
  bool wants_gradient = false;

  friend bool operator==(const CrossEntropy&, const CrossEntropy&) = default;
};

/// Inputs are q [batch, heads, queries, dim], k [batch, key_heads, keys, dim], v [batch, key_heads,
/// keys, value_dim] and perhaps a bool or float mask [batch, heads, queries, keys]. The output is
/// [batch, heads, queries, value_dim]. There is at least one key, and both dims are in [1, 256].
/// Scalar 0 is the scale, which is finite and may have either sign or be zero.
///
/// A second output, if there is one, is f32 [batch, heads, queries, 2]: for each row, some r and l
/// for which a key's weight is exp((score - r) - l), where the score is scaled and masked. For a
/// row that attends to nothing they are 0 and infinity.
///
/// With `dropout`, the last input is int32 [3]: the three arguments of `Op::random`. A row's seed
/// is all 32 bits of that generator's word 0, at the row's row-major position in [batch, heads,
/// queries]. A weight is dropped if its hash is below scalar 1, taken as unsigned, and is otherwise
/// multiplied by scalar 2. Any thread can take that hash, whatever layout its kernel holds:
///
///     bits = seed ^ key * 0x9e3779b9
///     bits = (bits ^ bits >> 16) * 0x21f0aaad
///     hash = (bits ^ bits >> 15) * 0x735a2d97
struct Attention {
  static constexpr int max_dim = 256;

  /// Whether query i attends only to keys up to i + diagonal.
  bool causal = false;
  std::int64_t diagonal = 0;
  KernelPath path = KernelPath::sm90;
  bool dropout = false;

  friend bool operator==(const Attention&, const Attention&) = default;
};

/// Inputs are the result's gradient, the forward pass's two outputs, then all of its inputs. Its
/// scalars are the same. The outputs are the gradients of q, k and v, in their shapes and dtype.
struct AttentionGradient {
  Attention forward{};

  friend bool operator==(const AttentionGradient&, const AttentionGradient&) = default;
};

/// Causal attention of several sequences' new tokens, which it first writes to a paged KV cache.
///
/// Inputs are q [tokens, heads, dim], k and v [tokens, key_heads, dim] of one float dtype, int32
/// lengths [batch], an int32 page table [batch, pages of a sequence], the caches of keys and of
/// values [pages, key_heads, page size, dim] in that dtype or float8_e4m3, and perhaps int32 starts
/// [batch + 1]. Without starts, each sequence has one token. All are as `attention_with_kv_cache`
/// has them, but that with one page for each sequence its size is any. dim is in [1, 256]. The
/// outputs are the result, of q's shape, and those very caches. Scalar 0 is the scale. Scalar 1 is
/// the window, an i32: how many of the latest tokens are attended to.
///
/// A sequence that does not fit its pages gives zeros, writes nothing, and is a fault. So is a page
/// or a start out of range, after which that sequence's results may be anything.
struct CachedAttention {
  enum Input : std::uint8_t { q, k, v, lengths, page_table, key_cache, value_cache, starts };

  KernelPath path = KernelPath::sm90;

  friend bool operator==(const CachedAttention&, const CachedAttention&) = default;
};

/// Runs `body` on each element of many items at once. An item has one tensor in each of several
/// lists, and its tensors share a shape and an order in memory, have no gaps, and are not empty.
/// Each list has one arithmetic dtype. The body does not use positions.
///
/// The body's first inputs are the `tables`: operands [items] that hold a value for each item or,
/// with a stride of zero, one for all. Each of its other inputs is a list, of `items` operands in a
/// row. So is each output, which may be an input of the same item.
///
/// With `sums`, each output is instead one contiguous f32 [items], of the result's sum over each
/// item. The order of those sums depends on the items' sizes and dtypes, and not on their
/// addresses.
struct ForEach {
  Expr body;
  int items = 0;
  int tables = 0;
  bool sums = false;

  friend bool operator==(const ForEach&, const ForEach&) = default;
};

/// Exchanges a contiguous buffer with the other ranks of the job, in place. The one input is that
/// buffer, and the outputs are the very same view and a token. No kernel touches the token, but it
/// outlives every trace and each Collective of a device names it, so no pass drops or reorders one.
/// It is optional.
struct Collective {
  enum class Kind : std::uint8_t {
    /// Every rank gets the sum, of float32, int32 or int64.
    all_reduce,
    /// Of a buffer [ranks, n], each rank gets that sum in its own row. The rest may be anything.
    reduce_scatter,
    /// Of a buffer [ranks, n], every rank gets each rank's own row.
    all_gather,
    /// Every rank gets the buffer of `root`.
    broadcast,
    /// Waits for the Collective that forked with this buffer.
    join,
  };

  Kind kind = Kind::all_reduce;
  int root = 0;
  /// Whether it may run beside the launches that follow. None of them touches the buffer before a
  /// `join` of it.
  bool forks = false;

  friend bool operator==(const Collective&, const Collective&) = default;
};

/// The primitives of a decoding step, as the phases of one resident kernel. They pass values on in
/// scratch memory, each element of which is written once, before it is read. No phase reads what
/// another writes elsewhere. It comes only from the graph's passes, and is optional.
struct Resident {
  /// An operand of a phase.
  struct Slot {
    Operand layout;
    /// Which of the problem's inputs or outputs it is. Without that, it is a float that lies at
    /// `offset` in the scratch memory.
    std::optional<int> number{};
    std::int64_t offset = 0;
    /// Of an output: which of its primitive's outputs it receives. Two may receive the same.
    int result = 0;

    friend bool operator==(const Slot&, const Slot&) = default;
  };

  struct Phase {
    std::variant<Map, Norm, Matmul, QuantizedMatmul, CachedAttention> primitive;
    std::vector<Slot> inputs{};
    std::vector<Slot> outputs{};
    /// The place of its scalars among the launch's.
    int first_scalar = 0;

    friend bool operator==(const Phase&, const Phase&) = default;
  };

  std::vector<Phase> phases;
  std::int64_t scratch_bytes = 0;

  friend bool operator==(const Resident&, const Resident&) = default;
};

using Primitive = std::variant<Map, ForEach, Copy, Reduce, Gather, Resample, Scatter, IndexedWrite,
                               Sort, Search, Scan, Matmul, QuantizedMatmul, Dequantize, Conv,
                               ConvInputGradient, ConvWeightGradient, Pool, PoolGradient, Softmax,
                               Sample, Norm, Quantize, NormGradient, CrossEntropy, Attention,
                               AttentionGradient, CachedAttention, Collective, Resident>;

/// The body, prologue or epilogue of a primitive, const or not. Null if it has none.
template <class AnyPrimitive>
auto* expression_of(AnyPrimitive& primitive) {
  if (auto* map = std::get_if<Map>(&primitive)) return &map->body;
  if (auto* reduce = std::get_if<Reduce>(&primitive)) return &reduce->prologue;
  if (auto* matmul = std::get_if<Matmul>(&primitive)) return &matmul->epilogue;
  if (auto* matmul = std::get_if<QuantizedMatmul>(&primitive)) return &matmul->epilogue;
  auto* conv = std::get_if<Conv>(&primitive);
  return conv != nullptr ? &conv->epilogue : nullptr;
}

/// Whether it only saves launches or traffic, so that a back end may refuse all its problems.
inline bool is_optional(const Primitive& primitive) {
  return std::holds_alternative<Resample>(primitive) || std::holds_alternative<Search>(primitive) ||
         std::holds_alternative<Resident>(primitive);
}

/// Whether an output may be the very same view as input number `input`.
inline bool may_overwrite(const Primitive& primitive, std::size_t input) {
  if (const auto* loss = std::get_if<CrossEntropy>(&primitive)) {
    return loss->wants_gradient && input == 0;
  }
  if (std::holds_alternative<CachedAttention>(primitive)) {
    return input == CachedAttention::key_cache || input == CachedAttention::value_cache;
  }
  if (std::holds_alternative<IndexedWrite>(primitive)) return input == 2;
  if (std::holds_alternative<Collective>(primitive)) return true;
  const bool adds_to_input = std::holds_alternative<Matmul>(primitive) ||
                             std::holds_alternative<QuantizedMatmul>(primitive) ||
                             std::holds_alternative<Conv>(primitive) ||
                             std::holds_alternative<Scatter>(primitive);
  return std::holds_alternative<Map>(primitive) || (adds_to_input && input >= 2);
}

/// A primitive with the descriptions of its operands: what one kernel is prepared for.
struct Problem {
  Primitive primitive;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;

  friend bool operator==(const Problem&, const Problem&) = default;
};

}  // namespace tenslet::ir
