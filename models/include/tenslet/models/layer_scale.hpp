#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/nn.hpp>

namespace tenslet::models {

/// Ends a residual branch, whose result is [batch, ..., width]. Parameter: weight [width], by which
/// it multiplies, unless it has no `initial` value.
class TENSLET_API LayerScale : public nn::Module {
 public:
  struct Options {
    std::int64_t width = 0;
    std::optional<double> initial{};
    /// Stochastic depth: in training mode, the probability of dropping the branch for a sample.
    double drop_path = 0;
  };

  explicit LayerScale(const Options& options, const nn::Init& init = {});

  Tensor operator()(const Tensor& x) const;

  const Options& options() const { return options_; }

 private:
  Options options_;
  nn::Parameter weight_ = parameter("weight");
};

}  // namespace tenslet::models
