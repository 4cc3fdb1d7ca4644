// The recurrent layers: their parameters and checks, and what lies around the loop over the steps.
#include <array>
#include <cmath>
#include <string>

#include <tenslet/recurrent.hpp>
#include <tenslet/shaping.hpp>

#include "nn/initial.hpp"
#include "ops/checks.hpp"
#include "ops/random.hpp"
#include "ops/recurrence.hpp"
#include "tensor/state.hpp"

namespace tenslet::nn {

using ops::Cell;

/// What follows from a layer's kind and options.
struct [[gnu::visibility("hidden")]] RNNBase::Form : Options {
  Form(Kind kind, const Options& options) : Options(options), is_cell(kind >= Kind::rnn_cell) {
    constexpr std::array names{"RNN", "GRU", "LSTM", "RNNCell", "GRUCell", "LSTMCell"};
    name = names.at(static_cast<std::size_t>(kind));
    if (nonlinearity == Nonlinearity::relu) cell = Cell::relu;
    if (kind == Kind::gru || kind == Kind::gru_cell) cell = Cell::gru;
    if (kind == Kind::lstm || kind == Kind::lstm_cell) cell = Cell::lstm;
  }

  std::int64_t directions() const { return bidirectional ? 2 : 1; }
  std::int64_t state_size() const { return proj_size > 0 ? proj_size : hidden_size; }

  std::string suffix(std::int64_t layer, std::int64_t direction) const {
    return is_cell ? "" : fmt::format("_l{}{}", layer, direction == 1 ? "_reverse" : "");
  }

  /// The parameters of one direction of a layer, without their suffix.
  Named<Shape> shapes(std::int64_t layer) const {
    const std::int64_t gates = ops::gate_count(cell) * hidden_size;
    Named<Shape> all{{"weight_ih", {gates, layer == 0 ? input_size : directions() * state_size()}},
                     {"weight_hh", {gates, state_size()}}};
    if (bias) all.insert(all.end(), {{"bias_ih", {gates}}, {"bias_hh", {gates}}});
    if (proj_size > 0) all.push_back({"weight_hr", {proj_size, hidden_size}});
    return all;
  }

  void check() const {
    require_positive(name, "input_size", input_size);
    require_positive(name, "hidden_size", hidden_size);
    require_positive(name, "num_layers", num_layers);
    check_shape(name, {hidden_size, hidden_size});
    ops::require_dropout(name, dropout);
    require(proj_size == 0 || cell == Cell::lstm, "{}: only an LSTM takes a proj_size", name);
    require(proj_size >= 0 && proj_size < hidden_size,
            "{}: proj_size must be in [0, {}), but is {}", name, hidden_size, proj_size);
    require(nonlinearity == Nonlinearity::tanh || cell == Cell::relu,
            "{}: only an RNN takes a nonlinearity", name);
    require(
        !is_cell ||
            (num_layers == 1 && !batch_first && dropout == 0 && !bidirectional && proj_size == 0),
        "{}: a cell takes no num_layers, batch_first, dropout, bidirectional or proj_size", name);
  }

  void require_like(const Tensor& x, std::string_view what, const Tensor& tensor,
                    const Shape& shape) const {
    require(tensor.defined(), "{}: {} is missing", name, what);
    require(tensor.shape() == shape && tensor.dtype() == x.dtype(),
            "{}: for this x, {} must be {} {}, but is {} {}", name, what, x.dtype(), shape,
            tensor.dtype(), tensor.shape());
    ops::require_same_device(name, x, tensor);
  }

  /// A state whose axes but the last are `leading`. It is zeros if neither part is given.
  LSTMState checked_state(const Tensor& x, const LSTMState& given, const Shape& leading) const {
    const auto part = [&](std::string_view what, const Tensor& tensor, std::int64_t size) {
      Shape shape = leading;
      shape.push_back(size);
      if (!given.h.defined() && !given.c.defined())
        return zeros({}, x.dtype(), x.device()).expand(shape);
      require_like(x, what, tensor, shape);
      return tensor;
    };
    return {part("h", given.h, state_size()),
            cell == Cell::lstm ? part("c", given.c, hidden_size) : Tensor()};
  }

  bool is_cell;
  std::string_view name;
  Cell cell = Cell::tanh;
};

namespace {

/// Changes both parts of a state alike.
template <class Change>
LSTMState changed(const LSTMState& state, const Change& change) {
  return {change(state.h), state.c.defined() ? change(state.c) : Tensor()};
}

/// Two directions gain a leading axis, so that each step is still one product.
Tensor side_by_side(const std::vector<Tensor>& directions) {
  if (directions.empty()) return {};
  return directions.size() == 1 ? directions.front() : stack(directions);
}

}  // namespace

RNNBase::RNNBase(Kind kind, const Options& options, const Init& init)
    : kind_(kind), options_(options) {
  const Form own(kind, options);
  own.check();
  const double bound = 1 / std::sqrt(static_cast<double>(own.hidden_size));
  for (std::int64_t layer = 0; layer < own.num_layers; ++layer) {
    for (std::int64_t direction = 0; direction < own.directions(); ++direction) {
      for (const auto& [name, shape] : own.shapes(layer)) {
        add_parameter(name + own.suffix(layer, direction), initial_uniform(shape, bound, init));
      }
    }
  }
}

RNNBase::Form RNNBase::form() const { return {kind_, options_.get()}; }

void RNNBase::set_options(const Options& options) const {
  const Form now = form();
  require_same(now.name, "input_size", now.input_size, options.input_size);
  require_same(now.name, "hidden_size", now.hidden_size, options.hidden_size);
  require_same(now.name, "num_layers", now.num_layers, options.num_layers);
  require_same(now.name, "bias", now.bias, options.bias);
  require_same(now.name, "bidirectional", now.bidirectional, options.bidirectional);
  require_same(now.name, "proj_size", now.proj_size, options.proj_size);
  Form(kind_, options).check();
  options_.set(options);
}

/// For x [length, batch, in] and a state [layers * directions, batch, size].
RNNBase::Result<LSTMState> RNNBase::run_layers(Tensor x, const LSTMState& state) const {
  const Form own = form();
  ops::require_float(own.name, "x", x.dtype());
  // Checked before any dropout draws, so that a bad call changes nothing.
  for (std::int64_t at = 0; at < own.num_layers * own.directions(); ++at) {
    for (const auto& [name, shape] : own.shapes(at / own.directions())) {
      const std::string whole = name + own.suffix(at / own.directions(), at % own.directions());
      own.require_like(x, whole, find_parameter(whole), shape);
    }
  }

  std::vector<Tensor> last_h;
  std::vector<Tensor> last_c;
  for (std::int64_t layer = 0; layer < own.num_layers; ++layer) {
    if (layer > 0) x = dropout(x, own.dropout, own.dropout > 0 && is_training());
    const auto each = [&](const std::string& name) {
      std::vector<Tensor> found;
      for (std::int64_t direction = 0; direction < own.directions(); ++direction) {
        const Tensor parameter = find_parameter(name + own.suffix(layer, direction));
        if (parameter.defined()) found.push_back(parameter);
      }
      return found;
    };
    const std::vector<Tensor> input_biases = each("bias_ih");
    const std::vector<Tensor> state_biases = each("bias_hh");
    std::vector<Tensor> gates = each("weight_ih");
    for (std::size_t direction = 0; direction < gates.size(); ++direction) {
      std::optional<Tensor> bias;
      if (own.bias) bias = input_biases[direction];
      if (bias && own.cell != Cell::gru) bias = bias->to(float32) + state_biases[direction];
      gates[direction] = linear(direction == 1 ? flip(x, {0}) : x, gates[direction], bias);
    }
    const LSTMState first = changed(state, [&](const Tensor& all) {
      return own.bidirectional ? all.slice(0, 2 * layer, 2 * layer + 2) : all.select(0, layer);
    });
    const auto [h, c] = ops::recur({
        .cell = own.cell,
        .gates = side_by_side(gates),
        .weight = side_by_side(each("weight_hh")),
        .h = first.h,
        .c = first.c,
        .bias = own.cell == Cell::gru ? side_by_side(state_biases) : Tensor(),
        .projection = side_by_side(each("weight_hr")),
    });
    x = h.slice(-3, 1);
    if (own.bidirectional) x = concat({x.select(0, 0), flip(x.select(0, 1), {0})}, -1);
    const auto with_directions = [&](const Tensor& part) {
      return own.bidirectional ? part : part.unsqueeze(0);
    };
    last_h.push_back(with_directions(h.select(-3, -1)));
    if (c.defined()) last_c.push_back(with_directions(c));
  }
  return {x, {concat(last_h), last_c.empty() ? Tensor() : concat(last_c)}};
}

RNNBase::Result<LSTMState> RNNBase::run(const Tensor& x, const LSTMState& state) const {
  const Form own = form();
  const bool is_batched = x.rank() == 3;
  const int time = is_batched && own.batch_first ? 1 : 0;
  require((is_batched || x.rank() == 2) && x.size(-1) == own.input_size && x.size(time) > 0,
          "{}: expected x [{}, {}] with at least one step and perhaps no batch, but got {}",
          own.name, own.batch_first ? "batch, length" : "length, batch", own.input_size, x.shape());
  Shape leading{own.num_layers * own.directions()};
  if (is_batched) leading.push_back(x.size(1 - time));
  const LSTMState first = own.checked_state(x, state, leading);
  if (is_batched) {
    const auto [output, last] = run_layers(x.transpose(0, time), first);
    return {output.transpose(0, time), last};
  }
  const auto [output, last] = run_layers(
      x.unsqueeze(1), changed(first, [](const Tensor& part) { return part.unsqueeze(1); }));
  return {output.squeeze(1), changed(last, [](const Tensor& part) { return part.squeeze(1); })};
}

LSTMState RNNBase::step(const Tensor& x, const LSTMState& state) const {
  const Form own = form();
  require((x.rank() == 1 || x.rank() == 2) && x.size(-1) == own.input_size,
          "{0}: expected x [batch, {1}] or [{1}], but got {2}", own.name, own.input_size,
          x.shape());
  const LSTMState first = own.checked_state(x, state, x.shape().slice(0, -1));
  const auto [output, last] =
      run(x.unsqueeze(0), changed(first, [](const Tensor& part) { return part.unsqueeze(0); }));
  return changed(last, [](const Tensor& part) { return part.squeeze(0); });
}

RNNBase::Result<Tensor> RNN::operator()(const Tensor& x, const std::optional<Tensor>& h) const {
  const auto [output, state] = run(x, {.h = h.value_or(Tensor())});
  return {output, state.h};
}

RNNBase::Result<Tensor> GRU::operator()(const Tensor& x, const std::optional<Tensor>& h) const {
  const auto [output, state] = run(x, {.h = h.value_or(Tensor())});
  return {output, state.h};
}

RNNBase::Result<LSTMState> LSTM::operator()(const Tensor& x,
                                            const std::optional<LSTMState>& state) const {
  return run(x, state.value_or(LSTMState()));
}

Tensor RNNCell::operator()(const Tensor& x, const std::optional<Tensor>& h) const {
  return step(x, {.h = h.value_or(Tensor())}).h;
}

Tensor GRUCell::operator()(const Tensor& x, const std::optional<Tensor>& h) const {
  return step(x, {.h = h.value_or(Tensor())}).h;
}

LSTMState LSTMCell::operator()(const Tensor& x, const std::optional<LSTMState>& state) const {
  return step(x, state.value_or(LSTMState()));
}

}  // namespace tenslet::nn
