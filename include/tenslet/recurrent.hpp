// Recurrent layers. Their meaning, initial values and parameter names are PyTorch's.
//
// x is [length, batch, input_size], or [batch, length, input_size] with `batch_first`, or
// [length, input_size]. A state is [layers * directions, batch, size], without the batch if x has
// none, and is zeros unless it is given. All have the parameters' dtype and device, and the length
// is not zero. A call throws ArgumentError otherwise.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/module.hpp>

namespace tenslet::nn {

enum class Nonlinearity : std::uint8_t { tanh, relu };

/// What an LSTM carries from step to step: its last output, and its cell state.
struct LSTMState {
  Tensor h;
  Tensor c;
};

/// What RNN, GRU and LSTM share. Layer k has the parameters weight_ih_lk [gates * hidden_size, in],
/// weight_hh_lk, bias_ih_lk and bias_hh_lk, and again with "_reverse" if it is bidirectional. All
/// are uniform within 1 / sqrt(hidden_size).
class TENSLET_API RNNBase : public Module {
 public:
  struct Options {
    std::int64_t input_size = 0;
    std::int64_t hidden_size = 0;
    std::int64_t num_layers = 1;
    bool bias = true;
    bool batch_first = false;
    /// Of what each layer but the last gives, in training mode.
    double dropout = 0;
    bool bidirectional = false;
    /// Only for an LSTM: h is multiplied down to this size by weight_hr_lk, unless it is zero.
    std::int64_t proj_size = 0;
    /// Only for an RNN.
    Nonlinearity nonlinearity = Nonlinearity::tanh;

    bool operator==(const Options&) const = default;
  };

  /// `output` has x's leading axes, and holds the last layer's h for each step, with the directions
  /// side by side.
  template <class State>
  struct Result {
    Tensor output;
    State state;
  };

  Options options() const { return options_.get(); }
  /// Only `batch_first`, `dropout` and `nonlinearity` may change.
  void set_options(const Options& options) const;

 protected:
  enum class Kind : std::uint8_t { rnn, gru, lstm, rnn_cell, gru_cell, lstm_cell };

  RNNBase(Kind kind, const Options& options, const Init& init);

  /// The state's tensors may be undefined.
  Result<LSTMState> run(const Tensor& x, const LSTMState& state) const;
  LSTMState step(const Tensor& x, const LSTMState& state) const;

 private:
  struct Form;

  Form form() const;
  Result<LSTMState> run_layers(Tensor x, const LSTMState& state) const;

  Kind kind_;
  Watched<Options> options_;
};

/// h = nonlinearity(weight_ih x + bias_ih + weight_hh h + bias_hh).
class TENSLET_API RNN : public RNNBase {
 public:
  explicit RNN(const Options& options, const Init& init = {}) : RNNBase(Kind::rnn, options, init) {}

  Result<Tensor> operator()(const Tensor& x, const std::optional<Tensor>& h = {}) const;
};

/// The gates are in the order reset, update, new.
class TENSLET_API GRU : public RNNBase {
 public:
  explicit GRU(const Options& options, const Init& init = {}) : RNNBase(Kind::gru, options, init) {}

  Result<Tensor> operator()(const Tensor& x, const std::optional<Tensor>& h = {}) const;
};

/// The gates are in the order input, forget, cell, output. Between steps, c is float32.
class TENSLET_API LSTM : public RNNBase {
 public:
  explicit LSTM(const Options& options, const Init& init = {})
      : RNNBase(Kind::lstm, options, init) {}

  Result<LSTMState> operator()(const Tensor& x, const std::optional<LSTMState>& state = {}) const;
};

// A cell is one step of one layer. x is [batch, input_size] or [input_size], and a state likewise.
// The parameters are weight_ih, weight_hh, bias_ih and bias_hh. Options that only a layer has
// throw.

class TENSLET_API RNNCell : public RNNBase {
 public:
  explicit RNNCell(const Options& options, const Init& init = {})
      : RNNBase(Kind::rnn_cell, options, init) {}

  Tensor operator()(const Tensor& x, const std::optional<Tensor>& h = {}) const;
};

class TENSLET_API GRUCell : public RNNBase {
 public:
  explicit GRUCell(const Options& options, const Init& init = {})
      : RNNBase(Kind::gru_cell, options, init) {}

  Tensor operator()(const Tensor& x, const std::optional<Tensor>& h = {}) const;
};

class TENSLET_API LSTMCell : public RNNBase {
 public:
  explicit LSTMCell(const Options& options, const Init& init = {})
      : RNNBase(Kind::lstm_cell, options, init) {}

  LSTMState operator()(const Tensor& x, const std::optional<LSTMState>& state = {}) const;
};

}  // namespace tenslet::nn
