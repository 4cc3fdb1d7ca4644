// The layers of recurrent.hpp. Their options are attributes of one base class.
#include <nanobind/stl/pair.h>

#include "layers.hpp"

namespace tenslet::python {

template <>
inline constexpr char words<nn::Nonlinearity>[] = "'tanh', 'relu'";

namespace {

using nn::Nonlinearity;
using nn::RNNBase;
using std::int64_t;
using Options = RNNBase::Options;
using Pair = std::pair<Tensor, Tensor>;

std::optional<nn::LSTMState> as_state(const std::optional<Pair>& given) {
  if (!given) return std::nullopt;
  return nn::LSTMState{given->first, given->second};
}

void bind_base(nb::module_& nn) {
  nb::class_<RNNBase, nn::Module> base(nn, "RNNBase",
                                       "What the recurrent layers and their cells share.");
  def_fixed(base, "input_size", &Options::input_size);
  def_fixed(base, "hidden_size", &Options::hidden_size);
  def_fixed(base, "num_layers", &Options::num_layers);
  def_fixed(base, "bias", &Options::bias);
  def_fixed(base, "bidirectional", &Options::bidirectional);
  def_fixed(base, "proj_size", &Options::proj_size);
  def_option(base, "batch_first", &Options::batch_first);
  def_option(base, "dropout", &Options::dropout);
  base.def_prop_ro("nonlinearity", [](const RNNBase& self) {
    return self.options().nonlinearity == Nonlinearity::relu ? "relu" : "tanh";
  });
}

template <class Layer>
Pair run(const Layer& self, const Tensor& x, const std::optional<Tensor>& h) {
  const auto [output, state] = self(x, h);
  return {output, state};
}

std::pair<Tensor, Pair> run_lstm(const nn::LSTM& self, const Tensor& x,
                                 const std::optional<Pair>& given) {
  const auto [output, state] = self(x, as_state(given));
  return {output, {state.h, state.c}};
}

template <class Cell>
Tensor step(const Cell& self, const Tensor& x, const std::optional<Tensor>& h) {
  return self(x, h);
}

Pair step_lstm(const nn::LSTMCell& self, const Tensor& x, const std::optional<Pair>& given) {
  const auto [h, c] = self(x, as_state(given));
  return {h, c};
}

template <class Cell>
Cell make_cell(int64_t in, int64_t hidden, bool bias, DTypeOr<float32> dtype, Device device) {
  return Cell({.input_size = in, .hidden_size = hidden, .bias = bias}, {dtype, device});
}

}  // namespace

void bind_recurrent(nb::module_& nn) {
  bind_base(nn);
  const auto input_size = "input_size"_a;
  const auto hidden_size = "hidden_size"_a;
  const auto num_layers = "num_layers"_a = 1;
  const auto nonlinearity = "nonlinearity"_a = "tanh";
  const auto has_bias = "bias"_a = true;
  const auto batch_first = "batch_first"_a = false;
  const auto dropout = "dropout"_a = 0;
  const auto bidirectional = "bidirectional"_a = false;
  const auto def_call = [](auto bound, auto forward) {
    def(bound, "forward", forward, "x"_a, "hx"_a = nb::none());
  };

  def_call(
      layer<RNNBase>(
          nn, "RNN", "An Elman network over [length, batch, input_size]. Gives (output, h).",
          [](int64_t in, int64_t hidden, int64_t layers, Nonlinearity activation, bool bias,
             bool is_batch_first, double p, bool both_ways, DTypeOr<float32> dtype, Device device) {
            return nn::RNN({in, hidden, layers, bias, is_batch_first, p, both_ways, 0, activation},
                           {dtype, device});
          },
          input_size, hidden_size, num_layers, nonlinearity, has_bias, batch_first, dropout,
          bidirectional),
      &run<nn::RNN>);
  def_call(
      layer<RNNBase>(
          nn, "GRU", "Gated recurrent units over [length, batch, input_size]. Gives (output, h).",
          [](int64_t in, int64_t hidden, int64_t layers, bool bias, bool is_batch_first, double p,
             bool both_ways, DTypeOr<float32> dtype, Device device) {
            return nn::GRU({in, hidden, layers, bias, is_batch_first, p, both_ways},
                           {dtype, device});
          },
          input_size, hidden_size, num_layers, has_bias, batch_first, dropout, bidirectional),
      &run<nn::GRU>);
  def_call(
      layer<RNNBase>(
          nn, "LSTM",
          "Long short-term memory over [length, batch, input_size]. Gives (output, (h, c)).",
          [](int64_t in, int64_t hidden, int64_t layers, bool bias, bool is_batch_first, double p,
             bool both_ways, int64_t projected, DTypeOr<float32> dtype, Device device) {
            return nn::LSTM({in, hidden, layers, bias, is_batch_first, p, both_ways, projected},
                            {dtype, device});
          },
          input_size, hidden_size, num_layers, has_bias, batch_first, dropout, bidirectional,
          "proj_size"_a = 0),
      &run_lstm);

  def_call(
      layer<RNNBase>(
          nn, "RNNCell", "One step of an RNN. Gives h.",
          [](int64_t in, int64_t hidden, bool bias, Nonlinearity activation, DTypeOr<float32> dtype,
             Device device) {
            return nn::RNNCell(
                {.input_size = in, .hidden_size = hidden, .bias = bias, .nonlinearity = activation},
                {dtype, device});
          },
          input_size, hidden_size, has_bias, nonlinearity),
      &step<nn::RNNCell>);
  def_call(layer<RNNBase>(nn, "GRUCell", "One step of a GRU. Gives h.", &make_cell<nn::GRUCell>,
                          input_size, hidden_size, has_bias),
           &step<nn::GRUCell>);
  def_call(layer<RNNBase>(nn, "LSTMCell", "One step of an LSTM. Gives (h, c).",
                          &make_cell<nn::LSTMCell>, input_size, hidden_size, has_bias),
           &step_lstm);
}

}  // namespace tenslet::python
