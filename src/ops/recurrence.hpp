// The loop over the steps of a recurrent layer.
#pragma once

#include <cstdint>

#include <tenslet/tensor.hpp>

namespace tenslet::ops {

enum class Cell : std::uint8_t { tanh, relu, gru, lstm };

constexpr std::int64_t gate_count(Cell cell) {
  if (cell == Cell::lstm) return 4;
  return cell == Cell::gru ? 3 : 1;
}

/// Tensors of one float dtype, which the caller has checked. They may all have one more leading
/// axis, for directions that take their steps together.
struct Recurrence {
  Cell cell;
  /// [steps, batch, gates * hidden]: what the inputs and biases add to the gates. It is
  /// overwritten.
  Tensor gates;
  /// [gates * hidden, size].
  Tensor weight;
  /// [batch, size].
  Tensor h;
  /// An LSTM's [batch, hidden].
  Tensor c{};
  /// A GRU's recurrent bias [gates * hidden], if it has one, which `gates` cannot hold for it.
  Tensor bias{};
  /// An LSTM's [size, hidden], if it has one. Otherwise the size is `hidden`.
  Tensor projection{};
};

struct RecurrentStates {
  /// [steps + 1, batch, size]: the given h, and then each step's.
  Tensor h;
  /// An LSTM's last.
  Tensor c;
};

RecurrentStates recur(const Recurrence& layer);

}  // namespace tenslet::ops
