// A step is one product and one Map, forwards and backwards. All steps have the same layouts, so
// they share two kernels. What need not wait for the step before, such as the weights' gradients,
// is done for all the steps at once.
//
// The gates are kept as they are before their activations, which the gradient's Map computes again.
#include "ops/recurrence.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "ops/formula.hpp"
#include "ops/layout.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet::ops {
namespace {

using ir::Op;

constexpr std::string_view name = "recurrent step";
/// The axis of the steps.
constexpr int time = -3;

/// The body of a Map, whose inputs are numbered in the order in which they are read.
class Body {
 public:
  Term read() { return {&map_, map_.body().input(inputs_++, ir::Type::f32)}; }

  template <std::size_t count>
  std::array<Term, count> read() {
    std::array<Term, count> terms{};
    for (Term& term : terms) term = read();
    return terms;
  }

  ir::Primitive write(std::initializer_list<Term> results) {
    for (const Term& result : results) map_.body().results.push_back(result.value);
    return ir::Map{map_.body()};
  }

 private:
  MapBuilder map_{name};
  int inputs_ = 0;
};

Term sigmoid_slope(Term y) { return y * (1 - y); }
Term tanh_slope(Term y) { return 1 - y * y; }

/// Reads the four gates, and the c before.
struct LstmStep {
  explicit LstmStep(Body& body)
      : input(body.read()(Op::sigmoid)),
        forget(body.read()(Op::sigmoid)),
        candidate(body.read()(Op::tanh)),
        output(body.read()(Op::sigmoid)),
        before(body.read()),
        c(forget * before + input * candidate) {}

  Term input;
  Term forget;
  Term candidate;
  Term output;
  Term before;
  Term c;
};

/// Reads the inputs' parts of the three gates, and then the state's parts.
struct GruStep {
  explicit GruStep(Body& body) {
    const std::array given = body.read<3>();
    const std::array own = body.read<3>();
    reset = (given[0] + own[0])(Op::sigmoid);
    update = (given[1] + own[1])(Op::sigmoid);
    recurrent = own[2];
    candidate = (given[2] + reset * recurrent)(Op::tanh);
  }

  /// The gradient of what the candidate is the tanh of, from that of h.
  Term candidate_gradient(Term dh) const { return dh * (1 - update) * tanh_slope(candidate); }

  Term reset{};
  Term update{};
  Term recurrent{};
  Term candidate{};
};

/// Gives h and, for an LSTM, c. After its gates, a GRU reads the h before.
ir::Primitive step_of(Cell cell) {
  Body body;
  if (cell == Cell::lstm) {
    const LstmStep step(body);
    return body.write({step.output * step.c(Op::tanh), step.c});
  }
  if (cell == Cell::gru) {
    const GruStep step(body);
    return body.write({step.candidate + step.update * (body.read() - step.candidate)});
  }
  const Term sum = body.read();
  return body.write({cell == Cell::tanh ? sum(Op::tanh) : sum(Op::maximum, 0)});
}

/// Reads what the step read, the gradient of its h, and that of the state which passes by the
/// product: an LSTM's c, or a GRU's h before. Gives the gates' gradients, and then updates that
/// one.
ir::Primitive gradient_step_of(Cell cell) {
  Body body;
  if (cell == Cell::lstm) {
    const LstmStep step(body);
    const auto [dh, later] = body.read<2>();
    const Term squashed = step.c(Op::tanh);
    const Term dc = later + dh * step.output * tanh_slope(squashed);
    return body.write({dc * step.candidate * sigmoid_slope(step.input),
                       dc * step.before * sigmoid_slope(step.forget),
                       dc * step.input * tanh_slope(step.candidate),
                       dh * squashed * sigmoid_slope(step.output), dc * step.forget});
  }
  if (cell == Cell::gru) {
    const GruStep step(body);
    const auto [before, dh, earlier] = body.read<3>();
    const Term inner = step.candidate_gradient(dh);
    return body.write({inner * step.recurrent * sigmoid_slope(step.reset),
                       dh * (before - step.candidate) * sigmoid_slope(step.update),
                       inner * step.reset, earlier + dh * step.update});
  }
  const auto [sum, dh] = body.read<2>();
  return body.write(
      {cell == Cell::tanh ? dh * tanh_slope(sum(Op::tanh)) : only_where(less(0, sum), dh)});
}

void append_gates(Tensors& operands, Cell cell, const Tensor& gates) {
  const std::int64_t size = gates.size(-1) / gate_count(cell);
  for (std::int64_t start = 0; start < gates.size(-1); start += size) {
    operands.push_back(gates.slice(-1, start, start + size));
  }
}

/// result = a b + addend. The addend may be undefined, or the result itself.
void multiply(const Tensor& a, const Tensor& b, const Tensor& addend, const Tensor& result) {
  ir::Matmul product{.settings = current_settings()};
  Tensors inputs{a, b};
  if (addend.defined()) {
    ir::Expr& sum = product.epilogue;
    sum.results = {sum.apply(Op::add, sum.results[0], sum.input(1, ir::Type::f32))};
    inputs.push_back(addend.expand(result.shape()));
  }
  dispatch(name, product, inputs, {&result, 1});
}

/// A tensor like `gates`, with another number of steps and another last size.
Tensor sequence_like(const Tensor& gates, std::int64_t steps, std::int64_t size, DType dtype) {
  Shape shape = gates.shape();
  shape[time] = steps;
  shape[-1] = size;
  return empty_padded(shape, dtype, gates.device());
}

/// The gradient of a weight that multiplied each step's `inputs`, as one product.
Tensor weight_gradient(const Tensor& gradients, const Tensor& inputs) {
  return matmul(flatten(gradients, time, -2).transpose(-1, -2), flatten(inputs, time, -2));
}

/// What the steps write, and their gradients read.
struct Sequences {
  Cell cell;
  Tensor gates;
  Tensor h;
  /// An LSTM's c, or what a GRU's product gives.
  Tensor inner{};
  /// An LSTM's h before its projection, if it has one.
  Tensor unprojected{};

  /// Without a gradient only the present step of `inner` and `unprojected` is kept.
  static Tensor at(const Tensor& sequence, std::int64_t step) {
    return sequence.select(time, step % sequence.size(time));
  }

  Tensors inputs_of(std::int64_t step) const {
    Tensors inputs;
    append_gates(inputs, cell, at(gates, step));
    if (cell == Cell::lstm) inputs.push_back(at(inner, step));
    if (cell == Cell::gru) {
      append_gates(inputs, cell, at(inner, step));
      inputs.push_back(at(h, step));
    }
    return inputs;
  }
};

Sequences run_steps(const Recurrence& layer, bool keeps_steps) {
  const NoGradScope no_grad;
  constexpr auto at = Sequences::at;
  const Tensor& gates = layer.gates;
  const std::int64_t steps = gates.size(time);
  const std::int64_t hidden = gates.size(-1) / gate_count(layer.cell);
  const std::int64_t kept = keeps_steps ? steps : 1;
  Sequences all{layer.cell, gates,
                sequence_like(gates, steps + 1, layer.h.size(-1), gates.dtype())};
  at(all.h, 0).copy_(layer.h);
  if (layer.cell == Cell::gru)
    all.inner = sequence_like(gates, kept, gates.size(-1), gates.dtype());
  if (layer.cell == Cell::lstm) {
    all.inner = sequence_like(gates, keeps_steps ? steps + 1 : 1, hidden, float32);
    at(all.inner, 0).copy_(layer.c);
  }
  const bool projects = layer.projection.defined();
  if (projects) all.unprojected = sequence_like(gates, kept, hidden, gates.dtype());

  const ir::Primitive cell = step_of(layer.cell);
  const Tensor weight = layer.weight.transpose(-1, -2);
  const Tensor bias = layer.bias.defined() ? layer.bias.unsqueeze(-2) : Tensor();
  for (std::int64_t step = 0; step < steps; ++step) {
    const Tensor sums = at(layer.cell == Cell::gru ? all.inner : gates, step);
    multiply(at(all.h, step), weight, layer.cell == Cell::gru ? bias : sums, sums);
    const Tensor h = at(all.h, step + 1);
    Tensors outputs{projects ? at(all.unprojected, step) : h};
    if (layer.cell == Cell::lstm) outputs.push_back(at(all.inner, step + 1));
    dispatch(name, cell, all.inputs_of(step), outputs);
    if (projects) multiply(outputs[0], layer.projection.transpose(-1, -2), {}, h);
  }
  return all;
}

/// The numbers of the recorded inputs.
enum Input : std::uint8_t {
  gates_input,
  weight_input,
  h_input,
  c_input,
  bias_input,
  projection_input
};

/// Overwrites `sum` with a result's gradient, which is zero if none has reached it.
Tensor start_from(const Tensor& gradient, const Tensor& sum) {
  return sum.copy_(gradient.defined() ? gradient : zeros({}, float32, sum.device()));
}

/// A GRU's inputs and its product differ only in the last gate, which the reset gate multiplies.
void undo_reset(const Sequences& all, const Tensor& dh, const Tensor& dgates) {
  Body body;
  const GruStep step(body);
  Tensors inputs;
  append_gates(inputs, Cell::gru, all.gates);
  append_gates(inputs, Cell::gru, all.inner);
  inputs.push_back(dh);
  const Tensor last = dgates.slice(-1, 2 * dh.size(-1));
  dispatch(name, body.write({step.candidate_gradient(body.read())}), inputs, {&last, 1});
}

void run_gradient(Cell cell, autograd::Backward& backward) {
  constexpr auto at = Sequences::at;
  const Sequences all{cell, backward.saved(0), backward.saved(1), backward.saved(2),
                      backward.saved(3)};
  const Tensor& weight = backward.saved(4);
  const Tensor& projection = backward.saved(5);
  const Tensor& gates = all.gates;
  const std::int64_t steps = gates.size(time);
  const auto for_one_step = [&] {
    return at(sequence_like(gates, 1, all.inner.size(-1), float32), 0);
  };

  // With a projection it is the operand of a product, and so has the weights' dtype.
  const DType dtype = projection.defined() ? gates.dtype() : float32;
  const Tensor dh =
      start_from(backward.gradient(0), sequence_like(gates, steps + 1, all.h.size(-1), dtype));
  const Tensor dc =
      cell == Cell::lstm ? start_from(backward.gradient(1), for_one_step()) : Tensor();
  const Tensor unprojected = projection.defined() ? for_one_step() : Tensor();
  const Tensor dgates = sequence_like(gates, steps, gates.size(-1), gates.dtype());

  const ir::Primitive gradient_step = gradient_step_of(cell);
  for (std::int64_t step = steps; step-- > 0;) {
    const Tensor earlier = at(dh, step);
    Tensors inputs = all.inputs_of(step);
    Tensors outputs;
    if (projection.defined()) multiply(at(dh, step + 1), projection, {}, unprojected);
    inputs.push_back(projection.defined() ? unprojected : at(dh, step + 1));
    append_gates(outputs, cell, at(dgates, step));
    if (cell == Cell::lstm || cell == Cell::gru) {
      outputs.push_back(inputs.emplace_back(cell == Cell::lstm ? dc : earlier));
    }
    dispatch(name, gradient_step, inputs, outputs);
    if (step > 0 || backward.needs(h_input)) multiply(at(dgates, step), weight, earlier, earlier);
  }

  backward.add(h_input, at(dh, 0));
  backward.add(c_input, dc);
  if (backward.needs(weight_input)) {
    backward.add(weight_input, weight_gradient(dgates, all.h.slice(time, 0, steps)));
  }
  if (backward.needs(bias_input)) backward.add(bias_input, sum(dgates, {time, -2}));
  if (backward.needs(projection_input)) {
    backward.add(projection_input, weight_gradient(dh.slice(time, 1), all.unprojected));
  }
  if (cell == Cell::gru && backward.needs(gates_input)) undo_reset(all, dh.slice(time, 1), dgates);
  backward.add(gates_input, dgates);
}

}  // namespace

RecurrentStates recur(const Recurrence& layer) {
  const Tensors inputs{layer.gates, layer.weight, layer.h, layer.c, layer.bias, layer.projection};
  const bool needs_gradient =
      std::ranges::any_of(inputs, [](const Tensor& input) { return autograd::needs(input); });
  const Sequences all = run_steps(layer, needs_gradient);
  RecurrentStates states{.h = all.h};
  if (layer.cell == Cell::lstm) {
    states.c = empty(layer.c.shape(), layer.c.dtype(), layer.c.device());
    states.c.copy_(all.inner.select(time, -1));
  }
  if (!needs_gradient) return states;
  autograd::record(
      "recurrent layer", {states.h, states.c}, inputs,
      {all.gates, all.h, all.inner, all.unprojected, layer.weight, layer.projection},
      [cell = layer.cell](autograd::Backward& backward) { run_gradient(cell, backward); });
  return states;
}

}  // namespace tenslet::ops
