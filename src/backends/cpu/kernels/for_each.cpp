// ForEach. Every item is cut into parts of one length, and the parts of all the items are shared
// out together, so that neither many small items nor one large one leaves threads idle.
#include <algorithm>
#include <vector>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/program.hpp"
#include "backends/cpu/tiling.hpp"
#include "base/shape.hpp"

namespace tenslet::cpu {
namespace {

constexpr std::int64_t part_tiles = 32;

class ForEachKernel final : public Kernel {
 public:
  ForEachKernel(const Machine& machine, const ir::ForEach& each, const ir::Problem& problem)
      : Kernel(machine, each.sums ? "for_each_sum" : "for_each"),
        program_(each.body, simd_),
        part_length_(part_tiles * program_.capacity()),
        sums_(each.sums ? std::ssize(each.body.results) : 0),
        first_output_(problem.inputs.size()) {
    const auto tables = static_cast<std::size_t>(each.tables);
    for (std::size_t at = 0; at < tables; ++at) {
      const ir::Operand& table = problem.inputs[at];
      operands_.push_back({.dtype = table.dtype, .shape = {1}, .strides = {0}});
      table_pitches_.push_back(table.strides[0] * static_cast<std::int64_t>(size_of(table.dtype)));
    }
    const auto add_lists = [&](std::span<const ir::Operand> lists) {
      for (std::size_t at = 0; at < lists.size(); at += each.items) {
        operands_.push_back({.dtype = lists[at].dtype, .shape = {1}, .strides = {1}});
      }
    };
    add_lists(std::span(problem.inputs).subspan(tables));
    inputs_ = static_cast<int>(operands_.size());
    if (!each.sums) add_lists(problem.outputs);

    std::int64_t elements = 0;
    const std::vector<ir::Operand>& lists = each.sums ? problem.inputs : problem.outputs;
    for (const ir::Operand& item : std::span(lists).last(each.items)) {
      sizes_.push_back(element_count(item.shape));
      first_parts_.push_back(first_parts_.back() + ceil_div(sizes_.back(), part_length_));
      elements += sizes_.back();
    }
    grain_ = grain_for(elements / parts());
    bases_ = reserve<std::byte*>(std::ssize(operands_), pool_.workers(parts(), grain_));
    partials_ = reserve<double>(parts() * sums_);
  }

  void run(const Call& call) const override {
    pool_.split(parts(), grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      const std::span bases(bases_.of(call, worker), operands_.size());
      Interpreter interpreter(program_, {operands_, bases, 0, inputs_}, call.scalars);
      for (std::int64_t part = begin; part < end; ++part) {
        const auto item = std::ranges::upper_bound(first_parts_, part) - first_parts_.begin() - 1;
        const std::int64_t first = (part - first_parts_[item]) * part_length_;
        bind(call, item, bases);
        run_part(interpreter, first, std::min(first + part_length_, sizes_[item]),
                 partials_.of(call) + part * sums_);
      }
    });
    for (std::int64_t number = 0; number < sums_; ++number) add_parts(call, number);
  }

 private:
  std::int64_t parts() const { return first_parts_.back(); }

  void bind(const Call& call, std::int64_t item, std::span<std::byte*> bases) const {
    const std::size_t tables = table_pitches_.size();
    for (std::size_t at = 0; at < bases.size(); ++at) {
      bases[at] = at < tables ? call.operands[at] + item * table_pitches_[at]
                              : call.operands[tables + (at - tables) * sizes_.size() + item];
    }
  }

  void run_part(Interpreter& interpreter, std::int64_t first, std::int64_t last,
                double* partials) const {
    std::fill_n(partials, sums_, 0.0);
    for (; first < last; first += program_.capacity()) {
      const Tile tile{.origin = {first},
                      .columns = {0, std::min(program_.capacity(), last - first)}};
      if (sums_ == 0) {
        interpreter.run(tile);
        continue;
      }
      interpreter.evaluate(tile);
      for (std::int64_t number = 0; number < sums_; ++number) {
        partials[number] += simd_.sum(interpreter.result(number, tile.size()), tile.size());
      }
    }
  }

  void add_parts(const Call& call, std::int64_t number) const {
    auto* totals = reinterpret_cast<float*>(call.operands[first_output_ + number]);
    for (std::size_t item = 0; item < sizes_.size(); ++item) {
      double total = 0;
      for (std::int64_t part = first_parts_[item]; part < first_parts_[item + 1]; ++part) {
        total += partials_.of(call)[part * sums_ + number];
      }
      totals[item] = static_cast<float>(total);
    }
  }

  Program program_;
  std::int64_t part_length_;
  /// How many results are summed.
  std::int64_t sums_;
  std::size_t first_output_;
  /// How the body's inputs, then its outputs, step along any item.
  std::vector<ir::Operand> operands_;
  int inputs_ = 0;
  /// Bytes from one item's value to the next.
  std::vector<std::int64_t> table_pitches_;
  std::vector<std::int64_t> sizes_;
  /// For each item, and for the end.
  std::vector<std::int64_t> first_parts_{0};
  std::int64_t grain_ = 1;
  Buffer<std::byte*> bases_;
  Buffer<double> partials_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::ForEach& each,
                                    const ir::Problem& problem) {
  return std::make_unique<ForEachKernel>(machine, each, problem);
}

}  // namespace tenslet::cpu
