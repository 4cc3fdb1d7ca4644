#include "ir/work.hpp"

#include <algorithm>
#include <initializer_list>

#include "base/check.hpp"

namespace tenslet::ir {
namespace {

double elements(const Operand& operand) {
  double count = 1;
  for (const std::int64_t size : operand.shape) count *= static_cast<double>(size);
  return count;
}

double length(const Operand& operand, int axis) { return static_cast<double>(operand.shape[axis]); }

/// A broadcast element is read once.
double stored_bytes(const Operand& operand) {
  auto bytes = static_cast<double>(size_of(operand.dtype));
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.strides[axis] != 0 || operand.shape[axis] == 0) bytes *= length(operand, axis);
  }
  return bytes;
}

/// The scores that are attended to, over all heads.
double scores(const Attention& attention, const Operand& q, const Operand& k) {
  double count = length(q, 2) * length(k, 2);
  if (attention.causal) {
    // The scores that are left among the first `rows` queries, were the diagonal the main one.
    const auto triangle = [&](std::int64_t rows) {
      const auto all = static_cast<double>(std::max<std::int64_t>(rows, 0));
      const double partial = std::min(all, length(k, 2));
      return partial * (partial + 1) / 2 + (all - partial) * length(k, 2);
    };
    count = triangle(q.shape[2] + attention.diagonal) - triangle(attention.diagonal);
  }
  return length(q, 0) * length(q, 1) * count;
}

double convolution_flops(const Operand& result, const Operand& weights) {
  return 2 * elements(result) * elements(weights) / length(weights, 0);
}

class Describer {
 public:
  explicit Describer(const Problem& problem) : in_(problem.inputs), out_(problem.outputs) {}

  Work operator()(const Map&) const { return work("map", {}); }
  Work operator()(const Copy&) const { return work("copy", {}); }
  Work operator()(const Reduce&) const { return work("reduce", {0}); }
  Work operator()(const Resample&) const { return work("resample", {}); }
  Work operator()(const Scatter&) const { return work("scatter", {0}); }
  Work operator()(const Sort&) const { return work("sort", {0}); }
  Work operator()(const Search&) const { return work("search", {0}); }
  Work operator()(const Scan&) const { return work("scan", {}); }
  Work operator()(const Pool&) const { return work("pool", {0}); }
  Work operator()(const PoolGradient&) const { return work("pool gradient", {0}); }
  Work operator()(const Softmax&) const { return work("softmax", {}); }
  Work operator()(const Sample&) const { return work("sample", {0}); }
  Work operator()(const Norm&) const { return work("norm", {}); }
  Work operator()(const Quantize&) const { return work("quantize", {0}); }
  Work operator()(const NormGradient&) const { return work("norm gradient", {}); }
  Work operator()(const CrossEntropy&) const { return work("cross entropy", {0}); }

  Work operator()(const Gather&) const {
    Work gather = work("gather", {});
    // No more of the source is read than is written.
    gather.bytes -= std::max(0.0, stored_bytes(in_[0]) - stored_bytes(out_[0]));
    return gather;
  }

  Work operator()(const IndexedWrite&) const {
    Work write = work("indexed write", {0});
    // The rows that are not named are neither read nor written.
    const double written = elements(in_[0]) * static_cast<double>(size_of(in_[0].dtype));
    write.bytes += std::min(written, stored_bytes(out_[0])) - 2 * stored_bytes(out_[0]);
    return write;
  }

  Work operator()(const ForEach& each) const {
    double count = 0;
    for (int item = 0; item < each.items; ++item) {
      count += elements(each.sums ? in_[each.tables + item] : out_[item]);
    }
    Work lists = work("for each", {});
    lists.shapes = fmt::format("{} tensors, {:.0f} elements", each.items, count);
    return lists;
  }

  Work operator()(const Matmul&) const {
    return work("matmul", {0, 1}, 2 * elements(out_[0]) * length(in_[0], in_[0].rank() - 1));
  }

  Work operator()(const QuantizedMatmul&) const {
    return work("quantized matmul", {0}, 2 * elements(out_[0]) * length(in_[0], 1));
  }

  /// With indices, it reads no more of the matrix than it writes.
  Work operator()(const Dequantize&) const {
    Work made = work("dequantize", {});
    if (in_.size() > 1) made.bytes -= std::max(stored_bytes(in_[0]) - stored_bytes(out_[0]), 0.0);
    return made;
  }

  Work operator()(const CachedAttention&) const { return without_caches("cached attention"); }
  Work operator()(const Resident&) const { return without_caches("decoding step"); }

  Work operator()(const Collective&) const { return work("collective", {}); }

  Work operator()(const Conv&) const {
    return work("convolution", {0, 1}, convolution_flops(out_[0], in_[1]));
  }

  Work operator()(const ConvInputGradient&) const {
    return work("convolution gradient", {0, 1}, convolution_flops(in_[0], in_[1]));
  }

  Work operator()(const ConvWeightGradient&) const {
    return work("convolution gradient", {0, 1}, convolution_flops(in_[0], out_[0]));
  }

  Work operator()(const Attention& attention) const {
    const double dims = length(in_[0], 3) + length(in_[2], 3);
    return work("attention", {0, 1}, 2 * scores(attention, in_[0], in_[1]) * dims);
  }

  Work operator()(const AttentionGradient& gradient) const {
    const double dims = 3 * length(in_[3], 3) + 2 * length(in_[5], 3);
    return work("attention gradient", {3, 4}, 2 * scores(gradient.forward, in_[3], in_[4]) * dims);
  }

  template <class Other>
  Work operator()(const Other&) const {
    return work("other", {});
  }

 private:
  /// `shown` are the inputs whose shapes the first output's does not tell.
  Work work(const char* kind, std::initializer_list<std::size_t> shown, double flops = 0) const {
    Work made{.kind = kind, .flops = flops};
    made.shapes = to_string(shown.size() > 0 ? in_[*shown.begin()].dtype : out_[0].dtype);
    for (const std::size_t input : shown) made.shapes += fmt::format(" {}", in_[input].shape);
    made.shapes += fmt::format("{} {}", shown.size() > 0 ? " ->" : "", out_[0].shape);
    for (const Operand& input : in_) made.bytes += stored_bytes(input);
    for (const Operand& output : out_) made.bytes += stored_bytes(output);
    return made;
  }

  /// How much of a KV cache is live is known only to the device, so none of it is counted. A cache
  /// is an output that is an input too.
  Work without_caches(const char* kind) const {
    Work made = work(kind, {});
    for (const Operand& output : out_) {
      const bool is_cache = output.rank() == 4 && std::ranges::count(in_, output) > 0;
      if (is_cache) made.bytes -= 2 * stored_bytes(output);
    }
    return made;
  }

  const std::vector<Operand>& in_;
  const std::vector<Operand>& out_;
};

}  // namespace

Work work_of(const Problem& problem) { return std::visit(Describer(problem), problem.primitive); }

}  // namespace tenslet::ir
