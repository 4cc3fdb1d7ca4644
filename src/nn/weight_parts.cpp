// A projection whose weight is held in quantized parts.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <tenslet/indexing.hpp>
#include <tenslet/quantized_layers.hpp>

#include "base/check.hpp"
#include "graph/trace.hpp"
#include "nn/members.hpp"
#include "nn/projection.hpp"

namespace tenslet::nn {
namespace {

std::string data_name(const std::string& prefix, std::size_t part) {
  return part == 0 ? fmt::format("{}weight", prefix) : fmt::format("{}weight_{}", prefix, part);
}

std::string columns_name(const std::string& prefix, std::size_t part) {
  return fmt::format("{}_columns", data_name(prefix, part));
}

void require_parts(const std::vector<WeightPart>& parts, const Shape& whole) {
  std::int64_t rows = 0;
  for (const WeightPart& part : parts) {
    const Shape shape = part.shape();
    require(shape.size() == 2 && shape[1] == whole[1],
            "set_parts: a part of the weight {} must be [rows, {}], but is {}", whole, whole[1],
            shape);
    if (const std::optional<Tensor>& columns = part.columns) {
      require(columns->dtype() == int32 && columns->shape() == Shape{whole[1]},
              "set_parts: a part's columns must be int32 [{}], but are {} {}", whole[1],
              columns->dtype(), columns->shape());
    }
    rows += shape[0];
  }
  require(!parts.empty() && rows == whole[0],
          "set_parts: the weight {} needs parts of {} rows in all, but got {}", whole, whole[0],
          rows);
}

Tensor multiply(const Tensor& x, const WeightPart& part, const std::optional<Tensor>& bias) {
  const Tensor input = part.columns ? index_select(x, -1, *part.columns) : x;
  if (const auto* weight = std::get_if<QuantizedWeight>(&part.matrix)) {
    return quantized_linear(input, *weight, bias);
  }
  return linear(input, part.data().to(x.dtype()), bias);
}

}  // namespace

Shape WeightPart::shape() const {
  const auto* weight = std::get_if<QuantizedWeight>(&matrix);
  return weight != nullptr ? Shape{weight->out, weight->in} : data().shape();
}

const Tensor& WeightPart::data() const {
  const auto* weight = std::get_if<QuantizedWeight>(&matrix);
  return weight != nullptr ? weight->data : std::get<Tensor>(matrix);
}

Tensor& WeightPart::data() { return const_cast<Tensor&>(std::as_const(*this).data()); }

bool Projection::State::has_parts() const {
  const std::optional<Tensor>& first = weight.get();
  return !parts.empty() && first && first->shape() == parts.front().data_shape;
}

std::vector<WeightPart> Projection::State::current_parts() const {
  std::vector<WeightPart> current;
  for (const Part& part : parts) {
    current.push_back(part.form);
    current.back().data() = *part.data;
    current.back().columns = part.columns.get();
  }
  return current;
}

Tensor Projection::State::multiply_by_parts(const Tensor& x) const {
  std::vector<Tensor> results;
  std::int64_t row = 0;
  for (const WeightPart& part : current_parts()) {
    const std::int64_t rows = part.shape()[0];
    std::optional<Tensor> own_bias = bias.get();
    if (own_bias && parts.size() > 1) own_bias = own_bias->slice(0, row, row + rows);
    results.push_back(multiply(x, part, own_bias));
    row += rows;
  }
  return results.size() == 1 ? results.front() : concat(results, -1);
}

std::vector<WeightPart> Projection::parts() const {
  return state_->has_parts() ? state_->current_parts() : std::vector<WeightPart>();
}

void Projection::set_parts(const std::vector<WeightPart>& parts) const {
  require<UnsupportedError>(graph::Trace::current() == nullptr,
                            "set_parts: a compiled function cannot convert a layer; do it outside");
  const std::shared_ptr<Module::Members> owner = state_->owner.lock();
  require(owner != nullptr, "set_parts: the module that this projection belongs to is gone");
  require(!state_->has_parts() && is_float(weight().dtype()),
          "set_parts: the layer's weight is quantized already");
  const Shape whole = shape();
  require_parts(parts, whole);
  const std::string& prefix = state_->prefix;
  for (std::size_t at = 0; at < parts.size(); ++at) {
    if (at > 0) owner->require_free("set_parts", data_name(prefix, at));
    owner->require_free("set_parts", columns_name(prefix, at));
  }

  state_->parts.clear();
  state_->parts_shape = whole;
  for (std::size_t at = 0; at < parts.size(); ++at) {
    const WeightPart& given = parts[at];
    State::Part& part = state_->parts.emplace_back();
    part.form.matrix = given.matrix;
    part.form.data() = Tensor();
    part.data_shape = given.data().shape();
    part.data.slot_ = owner->slot(data_name(prefix, at));
    part.columns.slot_ = owner->slot(columns_name(prefix, at));
    owner->put(data_name(prefix, at), given.data().detach(), true);
    if (given.columns) owner->put(columns_name(prefix, at), *given.columns, true);
  }
}

}  // namespace tenslet::nn
