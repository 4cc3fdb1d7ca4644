// A norm's gradients, in one pass. The rows fall into bands that depend on the shape alone. Each
// band keeps its own totals for the outputs that are sums, which are then added in order.
#include <bit>

#include "backends/cpu/kernels/rows.hpp"

namespace tenslet::cpu {
namespace {

constexpr std::int64_t max_bands = 128;
/// So that the totals are small beside the rows.
constexpr std::int64_t least_band_rows = 8;

class NormGradientKernel final : public RowKernel {
 public:
  NormGradientKernel(const Machine& machine, const ir::NormGradient& norm,
                     const ir::Problem& problem)
      : RowKernel(machine, norm.centred ? "layer_norm_gradient" : "rms_norm_gradient",
                  full_operands(norm, problem)),
        norm_(norm),
        inputs_(problem.inputs.size()),
        summed_(problem.outputs.begin() + 1, problem.outputs.end() - (norm.wants_result ? 1 : 0)),
        band_tiles_(grain_) {
    if (!summed_.empty()) {
      band_tiles_ = std::max({grain_, ceil_div(grid_.count(), max_bands),
                              ceil_div(least_band_rows * length_, grid_.tile_size())});
    }
    bands_ = ceil_div(grid_.count(), band_tiles_);
    for (const ir::Operand& operand : operands_) {
      buffers_.push_back(has_float_rows(operand) ? Buffer<float>{} : reserve_tile());
    }
    if (norm.has_weight) weight_ = reserve_vector(problem, 2);
    if (norm.has_bias) bias_ = reserve_vector(problem, norm.has_weight ? 3 : 2);
    totals_ = reserve<double>(bands_ * std::ssize(summed_) * length_);
  }

  void run(const Call& call) const override {
    const RowNorm row_norm{.count = length_,
                           .centred = norm_.centred,
                           .epsilon = std::bit_cast<float>(call.scalars[0]),
                           .weight = norm_.has_weight ? floats(call, weight_) : nullptr,
                           .bias = norm_.has_bias ? floats(call, bias_) : nullptr};
    pool_.for_each(bands_,
                   [&](std::int64_t band, int worker) { run_band(call, row_norm, band, worker); });
    for (std::size_t number = 0; number < summed_.size(); ++number) add_bands(call, number);
  }

 private:
  enum Role : std::uint8_t { input, gradient, output, addend };

  /// Those of x's shape, by role, and last the norm's result.
  static std::vector<ir::Operand> full_operands(const ir::NormGradient& norm,
                                                const ir::Problem& problem) {
    std::vector<ir::Operand> operands{problem.inputs[0], problem.inputs[1], problem.outputs[0]};
    if (norm.has_addend) operands.push_back(problem.inputs.back());
    if (norm.wants_result) operands.push_back(problem.outputs.back());
    return operands;
  }

  double* totals_of(const Call& call, std::int64_t band, std::size_t number) const {
    return totals_.of(call) + (band * summed_.size() + number) * length_;
  }

  void run_band(const Call& call, const RowNorm& norm, std::int64_t band, int worker) const {
    std::fill_n(totals_of(call, band, 0), summed_.size() * length_, 0.0);
    double* weight_totals = norm_.wants_weight ? totals_of(call, band, 0) : nullptr;
    double* bias_totals =
        norm_.wants_bias ? totals_of(call, band, norm_.wants_weight ? 1 : 0) : nullptr;
    double* sums = norm_.wants_sums ? totals_of(call, band, summed_.size() - 1) : nullptr;
    RowNorm unbiased = norm;
    unbiased.bias = nullptr;
    const std::int64_t end = std::min(grid_.count(), (band + 1) * band_tiles_);
    for (std::int64_t number = band * band_tiles_; number < end; ++number) {
      const Tile tile = grid_[number];
      const auto rows_of = [&](Role role, std::size_t operand) {
        return load(tile, role, call.operands[operand], buffers_[role].of(call, worker));
      };
      const Rows x = rows_of(input, 0);
      const Rows gradients = rows_of(gradient, 1);
      const Rows addends = norm_.has_addend ? rows_of(addend, inputs_ - 1) : Rows{nullptr, 0};
      const Rows to =
          place(tile, output, call.operands[inputs_], buffers_[output].of(call, worker));
      for (std::int64_t row = 0; row < tile.rows.length; ++row) {
        simd_.norm_gradient(
            {unbiased, x[row], gradients[row], addends[row], weight_totals, bias_totals}, to[row]);
        if (sums != nullptr) std::transform(sums, sums + length_, to[row], sums, std::plus());
      }
      flush(tile, output, call.operands[inputs_], to);
      if (norm_.wants_result) store_result(call, norm, tile, x, worker);
    }
  }

  void store_result(const Call& call, const RowNorm& norm, const Tile& tile, Rows x,
                    int worker) const {
    const int result = static_cast<int>(operands_.size()) - 1;
    const Rows y = place(tile, result, call.operands.back(), buffers_.back().of(call, worker));
    for (std::int64_t row = 0; row < tile.rows.length; ++row) simd_.normalize(x[row], norm, y[row]);
    flush(tile, result, call.operands.back(), y);
  }

  void add_bands(const Call& call, std::size_t number) const {
    constexpr std::int64_t width = 128;
    const auto add = [&](std::int64_t begin, std::int64_t end, int) {
      for (std::int64_t first = begin * width; first < std::min(end * width, length_);
           first += width) {
        const std::int64_t count = std::min(width, length_ - first);
        double totals[width] = {};
        for (std::int64_t band = 0; band < bands_; ++band) {
          const double* terms = totals_of(call, band, number) + first;
          std::transform(terms, terms + count, totals, totals, std::plus());
        }
        float rounded[width];
        std::ranges::copy(totals, rounded);
        const Tile tile{.origin = {first}, .columns = {0, count}};
        simd_.store(rounded, 0, tile.of(summed_[number], call.operands[inputs_ + 1 + number]));
      }
    };
    pool_.split(ceil_div(length_, width), grain_for(bands_ * width), add);
  }

  ir::NormGradient norm_;
  std::size_t inputs_;
  /// The outputs that are as long as a row.
  std::vector<ir::Operand> summed_;
  std::int64_t band_tiles_;
  std::int64_t bands_ = 0;
  Vector weight_;
  Vector bias_;
  std::vector<Buffer<float>> buffers_;
  Buffer<double> totals_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::NormGradient& norm,
                                    const ir::Problem& problem) {
  return std::make_unique<NormGradientKernel>(machine, norm, problem);
}

}  // namespace tenslet::cpu
