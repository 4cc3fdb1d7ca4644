#include "runtime/kernel_cache.hpp"

#include <cstdint>
#include <iterator>

namespace tenslet::runtime {
namespace {

class Hasher {
 public:
  std::size_t value() const { return state_; }

  template <class... Values>
  void mix(Values... values) {
    (mix_word(static_cast<std::uint64_t>(values)), ...);
  }

  void operator()(const ir::Expr& expr) {
    for (const ir::Instruction& instruction : expr.code) {
      const auto [a, b, c] = instruction.arguments;
      mix(std::uint64_t{a} << 48 | std::uint64_t{b} << 32 | std::uint64_t{c} << 16 |
              static_cast<std::uint64_t>(instruction.op) << 8 |
              static_cast<std::uint64_t>(instruction.type),
          instruction.immediate);
    }
    for (const ir::Value result : expr.results) mix(result);
  }

  void operator()(const ir::Operand& operand) {
    mix(static_cast<int>(operand.dtype) << 16 | operand.alignment << 8 | operand.rank());
    for (const std::int64_t size : operand.shape) mix(size);
    for (const std::int64_t stride : operand.strides) mix(stride);
  }

  void operator()(const ir::Map& map) { (*this)(map.body); }
  void operator()(const ir::Copy&) {}
  void operator()(const ir::Gather&) {}
  void operator()(const ir::Resample&) {}
  void operator()(const ir::IndexedWrite&) {}
  void operator()(const ir::Sort& sort) { mix(sort.descending); }
  void operator()(const ir::Search& search) { mix(search.right); }
  void operator()(const ir::Scan& scan) { mix(scan.kind, scan.reverse); }
  void operator()(const ir::Sample&) {}
  void operator()(const ir::Dequantize& dequantize) { mix(dequantize.format); }
  void operator()(const ir::Softmax& softmax) { mix(softmax.log); }

  void operator()(const ir::Reduce& reduce) {
    mix(reduce.kind, reduce.axes);
    (*this)(reduce.prologue);
  }

  void operator()(const ir::ForEach& each) {
    mix(each.items, each.tables, each.sums);
    (*this)(each.body);
  }

  void operator()(const ir::Matmul& matmul) {
    mix(matmul.settings.precision, matmul.settings.path);
    (*this)(matmul.epilogue);
  }

  void operator()(const ir::QuantizedMatmul& matmul) {
    mix(matmul.format, matmul.path);
    (*this)(matmul.epilogue);
  }

  void operator()(const ir::CachedAttention& attention) { mix(attention.path); }

  void operator()(const ir::Collective& call) { mix(call.kind, call.root, call.forks); }

  void operator()(const ir::Resident& resident) {
    mix(resident.scratch_bytes);
    for (const ir::Resident::Phase& phase : resident.phases) std::visit(*this, phase.primitive);
  }

  void operator()(const ir::Norm& norm) {
    mix(norm.centred, norm.has_residual, norm.has_weight, norm.has_bias);
  }

  void operator()(const ir::Quantize& quantize) {
    if (quantize.norm) (*this)(*quantize.norm);
  }

  void operator()(const ir::Attention& attention) {
    mix(attention.causal, attention.diagonal, attention.path, attention.dropout);
  }

  void operator()(const ir::NormGradient& norm) {
    mix(norm.centred, norm.has_weight, norm.has_addend, norm.wants_weight, norm.wants_bias);
    mix(norm.wants_sums, norm.wants_result, norm.has_bias);
  }

  void operator()(const ir::Window& window) {
    for (const auto& pair : {window.stride, window.padding, window.dilation}) mix(pair[0], pair[1]);
  }

  void operator()(const ir::Filtering& filtering) {
    mix(filtering.groups, filtering.settings.precision, filtering.settings.path);
    (*this)(filtering.window);
  }

  void operator()(const ir::Conv& conv) {
    (*this)(conv.filtering);
    (*this)(conv.epilogue);
  }

  void operator()(const ir::Pool& pool) {
    mix(pool.kind, pool.size[0], pool.size[1]);
    (*this)(pool.window);
  }

  void operator()(const ir::Scatter&) {}
  void operator()(const ir::CrossEntropy& loss) { mix(loss.ignored, loss.wants_gradient); }
  void operator()(const ir::AttentionGradient& gradient) { (*this)(gradient.forward); }
  void operator()(const ir::ConvInputGradient& gradient) { (*this)(gradient.filtering); }
  void operator()(const ir::ConvWeightGradient& gradient) { (*this)(gradient.filtering); }
  void operator()(const ir::PoolGradient& gradient) { (*this)(gradient.pool); }

 private:
  void mix_word(std::uint64_t word) {
    state_ = (state_ ^ word) * 0x9E3779B97F4A7C15;
    state_ ^= state_ >> 32;
  }

  std::uint64_t state_ = 0x243F6A8885A308D3;
};

}  // namespace

std::size_t ProblemRef::hash() const {
  Hasher hasher;
  hasher.mix(primitive.index(), inputs);
  std::visit(hasher, primitive);
  for (const ir::Operand* operand : operands) hasher(*operand);
  return hasher.value();
}

bool ProblemRef::matches(const ir::Problem& problem) const {
  if (problem.inputs.size() != inputs) return false;
  if (problem.outputs.size() != operands.size() - inputs) return false;
  for (std::size_t at = 0; at < operands.size(); ++at) {
    const ir::Operand& other = at < inputs ? problem.inputs[at] : problem.outputs[at - inputs];
    if (*operands[at] != other) return false;
  }
  return primitive == problem.primitive;
}

ir::Problem ProblemRef::copy() const {
  ir::Problem problem{.primitive = primitive};
  for (std::size_t at = 0; at < operands.size(); ++at) {
    (at < inputs ? problem.inputs : problem.outputs).push_back(*operands[at]);
  }
  return problem;
}

std::shared_ptr<const Kernel> KernelCache::find(const ProblemRef& problem) {
  const std::size_t hash = problem.hash();
  const std::lock_guard lock(mutex_);
  const auto found = by_hash_.find(hash);
  if (found == by_hash_.end() || !problem.matches(found->second->problem)) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->kernel;
}

void KernelCache::insert(const ProblemRef& problem, std::shared_ptr<const Kernel> kernel) {
  // Declared before the lock, so that evicted kernels are destroyed outside it.
  std::list<Entry> outside;
  outside.push_back({problem.hash(), problem.copy(), std::move(kernel)});
  const auto added = outside.begin();

  const std::lock_guard lock(mutex_);
  const auto [slot, is_new] = by_hash_.try_emplace(added->hash, added);
  entries_.splice(entries_.begin(), outside);
  if (!is_new) {
    outside.splice(outside.end(), entries_, slot->second);
    slot->second = added;
  } else if (entries_.size() > capacity) {
    by_hash_.erase(entries_.back().hash);
    outside.splice(outside.end(), entries_, std::prev(entries_.end()));
  }
}

}  // namespace tenslet::runtime
