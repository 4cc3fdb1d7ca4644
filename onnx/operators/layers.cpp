// Matrix products, norms and recurrent layers.
#include <algorithm>
#include <cmath>

#include <tenslet/creation.hpp>
#include <tenslet/math.hpp>
#include <tenslet/normalization.hpp>
#include <tenslet/shaping.hpp>

#include "operators/operator.hpp"

namespace tenslet::onnx {
namespace {

Tensor scaled(const Tensor& x, double factor) { return factor == 1 ? x : x * factor; }

Tensor transposed_product(const Call& call) {
  const auto operand = [&](int input, std::string_view flag) {
    return call.flag(flag) && call[input].rank() > 1 ? call[input].transpose(-1, -2) : call[input];
  };
  return scaled(product(operand(0, "transA"), operand(1, "transB")), call.real("alpha", 1));
}

Tensor general_product(const Call& call) {
  const Tensor y = transposed_product(call);
  const double beta = call.real("beta", 1);
  const Tensor result = call.has(2) && beta != 0 ? y + scaled(call[2], beta) : y;
  return result.to(product_dtype(call[0], call[1]));
}

Tensor fused_product(const Call& call) {
  return activate(call.text("activation"), general_product(call),
                  {static_cast<float>(call.real("activation_alpha", 0)),
                   static_cast<float>(call.real("activation_beta", 0))});
}

Tensor einstein_sum(const Call& call) {
  Tensors operands = call.tensors();
  DType dtype = operands[0].dtype();
  for (const Tensor& x : operands) dtype = x.dtype() == float32 ? dtype : x.dtype();
  for (Tensor& x : operands) x = x.to(dtype);
  std::string equation(call.text("equation"));
  std::erase(equation, ' ');
  return einsum(equation, operands);
}

float epsilon(const Call& call, double fallback = 1e-5) {
  return static_cast<float>(call.real("epsilon", fallback));
}

struct Norm {
  Dims axes;
  /// Whether the mean is taken away first, as it is not in an RMS norm.
  bool is_centred = true;
  float eps = 0;
};

Tensor deviations(const Tensor& x, const Norm& norm) {
  return norm.is_centred ? x.to(float32) - mean(x, norm.axes, true, float32) : x.to(float32);
}

Tensor inverse_deviation(const Tensor& x, const Norm& norm) {
  return rsqrt(mean(square(deviations(x, norm)), norm.axes, true) + norm.eps);
}

/// One kernel over the last axis, which also takes the weight and the bias if they are vectors.
Tensor normalize_by(const Tensor& x, const Norm& norm, OptionalTensor weight, OptionalTensor bias) {
  const auto take = [&](OptionalTensor& given) {
    const bool is_vector = given && given->shape() == Shape{x.size(-1)};
    return is_vector ? std::exchange(given, std::nullopt) : std::nullopt;
  };
  Tensor y;
  if (norm.axes.size() != 1 || checked_axis(norm.axes[0], x.rank()) != x.rank() - 1) {
    y = (deviations(x, norm) * inverse_deviation(x, norm)).to(x.dtype());
  } else if (norm.is_centred) {
    const OptionalTensor scale = take(weight);
    y = layer_norm(x, scale, weight ? std::nullopt : take(bias), norm.eps);
  } else {
    y = rms_norm(x, take(weight), norm.eps);
  }
  if (weight) y = y * *weight;
  return bias ? y + *bias : y;
}

template <bool is_centred>
Tensors normalize_last_axes(const Call& call) {
  const Tensor x = call[0];
  const Norm norm{axes_from(call.axis(-1), x.rank()), is_centred, epsilon(call)};
  Tensors results{normalize_by(x, norm, call[1], call.optional(2))};
  if (!call.wants(1) && !call.wants(2)) return results;
  if (is_centred) results.push_back(mean(x, norm.axes, true, float32));
  results.push_back(inverse_deviation(x, norm));
  return results;
}

Tensor restored_norm(const Call& call) {
  const Norm norm{call.ints("axes"), call.flag("centred"), epsilon(call)};
  const Tensor x =
      call[0].to(call.has("to") && !is_float(call[0].dtype()) ? float32 : widened(call[0].dtype()));
  const Tensor y = normalize_by(x, norm, call.optional(1), call.optional(2));
  // The file's cast to a half is followed. One to float32 would only undo half precision.
  const DType dtype = call.dtype("to", float32);
  return dtype == float32 ? y : y.to(dtype);
}

template <bool is_centred>
Tensors skip_norm(const Call& call) {
  const int bias = is_centred ? 4 : 3;
  const Tensor sum = (call.has(bias) ? call[0] + call[bias] : call[0]) + call[1];
  const Norm norm{{-1}, is_centred, epsilon(call, 1e-12)};
  return {
      normalize_by(sum, norm, call[2], is_centred ? call.optional(3) : std::nullopt), {}, {}, sum};
}

Tensors embed_and_normalize(const Call& call) {
  const Tensor ids = call[0];
  const Tensor positions = call.has(8) ? call[8] : arange(ids.size(1), int32, call.device());
  Tensor x = embedding(ids, call[2]) + embedding(positions, call[3]);
  if (call.has(1)) x = x + embedding(call[1], call[4]);
  const Tensor lengths = sum(call.has(7) ? call[7] : zeros_like(ids), 1).to(int32);
  return {layer_norm(x, call[5], call[6], epsilon(call, 1e-12)), lengths, x};
}

Tensors normalize_batch(const Call& call) {
  const Tensor x = call[0];
  if (!call.flag("training_mode")) {
    return {batch_norm(x, call[3], call[4], call[1], call[2], {.eps = epsilon(call)})};
  }
  Dims axes = axes_from(1, x.rank());
  axes[0] = 0;
  const VarMean batch = var_mean(x, axes, {.correction = 0});
  const double momentum = call.real("momentum", 0.9);
  return {batch_norm(x, {}, {}, call[1], call[2], {.training = true, .eps = epsilon(call)}),
          lerp(batch.mean, call[3], momentum), lerp(batch.var, call[4], momentum)};
}

/// Before opset 21 a group has one weight, and not each channel.
Tensor normalize_groups(const Call& call) {
  const Tensor x = call[0];
  const std::int64_t groups = call.count("num_groups", x.size(1));
  const auto per_channel = [&](const Tensor& given) {
    return given.numel() == x.size(1) ? given : repeat_interleave(given, x.size(1) / groups);
  };
  return group_norm(x, groups, per_channel(call[1]), per_channel(call[2]), epsilon(call));
}

Tensor normalize_mean_variance(const Call& call) {
  const Ints given = call.has("axes") ? call.ints("axes") : Ints{0, 2, 3};
  const Norm norm{given.empty() ? axes_from(0, call[0].rank()) : Dims(given)};
  const Tensor centred = deviations(call[0], norm);
  const Tensor deviation = sqrt(mean(square(centred), norm.axes, true));
  return (centred / (deviation + epsilon(call, 1e-9))).to(call[0].dtype());
}

Tensor normalize_lengths(const Call& call) {
  const auto order = static_cast<double>(call.integer("p", 2));
  const Tensor length = vector_norm(call[0], order, call.axis(-1), true);
  return where(length == 0, 0, call[0] / length);
}

Tensor local_response_norm(const Call& call) {
  const Tensor x = call[0];
  const std::int64_t size = call.count("size");
  const Tensor squares = pad(movedim(square(x.to(float32)), 1, -1), {(size - 1) / 2, size / 2});
  const Tensor means = movedim(mean(unfold(squares, -1, size, 1), -1), -1, 1);
  const Tensor base = call.real("bias", 1) + call.real("alpha", 1e-4) * means;
  return (x / pow(base, call.real("beta", 0.75))).to(x.dtype());
}

enum class Cell : std::uint8_t { rnn, gru, lstm };

/// Only DynamicQuantizeLSTM has scales, after the inputs of an LSTM.
constexpr int first_scale = 8;

/// One direction's matrix [in, gates * hidden]: input 1 for the input's, and 2 for the state's.
Tensor gate_weight(const Call& call, int input, int direction) {
  const auto of = [&](int at) { return call[at].select(0, direction); };
  if (!call.has(first_scale)) return of(input).T();
  const int scale = first_scale + 2 * (input - 1);
  return (of(input) - of(scale + 1)) * of(scale).to(float32);
}

Tensor gate_product(const Call& call, const Tensor& x, const Tensor& weight) {
  return product(call.has(first_scale) ? dynamically_rounded(x) : x, weight);
}

/// One direction of a recurrent layer. Its state is float32.
struct Recurrence {
  const Call& call;
  Cell cell;
  std::size_t direction = 0;
  /// [hidden, gates * hidden], and its bias.
  Tensor weight;
  Tensor bias;
  Tensor hidden;
  Tensor memory;

  Tensor activate(std::size_t which, const Tensor& x, bool is_clipped = true) const {
    const std::size_t count = static_cast<std::size_t>(cell) + 1;
    std::string_view name = which == 0 && cell != Cell::rnn ? "Sigmoid" : "Tanh";
    if (call.has("activations"))
      name = call.attribute("activations").strings.at(direction * count + which);
    const double limit = call.real("clip", 0);
    return onnx::activate(name, call.has("clip") && is_clipped ? clamp(x, -limit, limit) : x, {});
  }

  /// Takes the input's share of the gates, and gives the next hidden state and memory.
  std::pair<Tensor, Tensor> next(const Tensor& input) const {
    const std::int64_t size = hidden.size(1);
    const Tensor recurrent = gate_product(call, hidden, weight).to(float32) + bias;
    const auto gate = [&](int number) {
      return narrow(input, 1, number * size, size) + narrow(recurrent, 1, number * size, size);
    };
    if (cell == Cell::rnn) return {activate(0, gate(0)), memory};
    if (cell == Cell::gru) {
      const Tensor reset = activate(0, gate(1));
      const Tensor past =
          call.flag("linear_before_reset")
              ? reset * recurrent.slice(1, 2 * size)
              : product(reset * hidden, weight.slice(1, 2 * size)) + bias.slice(0, 2 * size);
      return {lerp(activate(1, input.slice(1, 2 * size) + past), hidden, activate(0, gate(0))),
              memory};
    }
    const auto peeping = [&](int number, const Tensor& state) {
      if (!call.has(7)) return activate(0, gate(number));
      const Tensor peepholes = call[7].select(0, static_cast<std::int64_t>(direction));
      return activate(0, gate(number) + narrow(peepholes, 0, number * size, size) * state);
    };
    const Tensor kept = peeping(2, memory) * memory + peeping(0, memory) * activate(1, gate(3));
    return {peeping(1, kept) * activate(2, kept, false), kept};
  }
};

/// Gives the hidden state of every step, and then the last hidden state and memory.
Tensors recur(const Call& call, Cell cell, int direction, bool is_reversed) {
  const bool is_batch_first = call.flag("layout");
  const Tensor x = is_batch_first ? call[0].transpose(0, 1) : call[0];
  const Tensor weight = gate_weight(call, 2, direction);
  const auto initial = [&](int input) {
    if (!call.has(input)) return zeros({x.size(1), weight.size(0)}, float32, call.device());
    return call[input].select(is_batch_first ? 1 : 0, direction).to(float32);
  };
  const std::int64_t gates = weight.size(1);
  const Tensor biases = call.has(3) ? call[3].select(0, direction).to(float32)
                                    : zeros({2 * gates}, float32, call.device());
  const Tensor inputs =
      gate_product(call, x, gate_weight(call, 1, direction)) + biases.slice(0, 0, gates);
  Recurrence state{
      call,       cell,      static_cast<std::size_t>(direction), weight, biases.slice(0, gates),
      initial(5), initial(6)};
  const OptionalTensor lengths = call.optional(4);
  Tensors outputs(x.size(0));
  for (std::int64_t done = 0; done < x.size(0); ++done) {
    const std::int64_t step = is_reversed ? x.size(0) - 1 - done : done;
    auto [hidden, memory] = state.next(inputs.select(0, step));
    outputs[step] = hidden;
    if (lengths) {
      const Tensor is_active = lengths->unsqueeze(1) > step;
      outputs[step] = where(is_active, hidden, 0);
      hidden = where(is_active, hidden, state.hidden);
      memory = where(is_active, memory, state.memory);
    }
    state.hidden = hidden;
    state.memory = memory;
  }
  return {stack(outputs), state.hidden, state.memory};
}

template <Cell cell>
Tensors recurrent_layer(const Call& call) {
  const std::string_view direction = call.text("direction");
  const Tensors first = recur(call, cell, 0, direction == "reverse");
  const Tensors second = direction == "bidirectional" ? recur(call, cell, 1, true) : Tensors();
  Tensors results;
  for (std::size_t at = 0; at < first.size(); ++at) {
    Tensor y = second.empty() ? first[at].unsqueeze(-3) : stack({first[at], second[at]}, -3);
    if (call.flag("layout")) y = movedim(y, -2, 0);
    results.push_back(y.to(product_dtype(call[0], call[call.has(first_scale) ? 0 : 1])));
  }
  return results;
}

}  // namespace

Operators layer_operators() {
  using C = const Call&;
  constexpr std::string_view last_axes = "axis epsilon stash_type=1";
  constexpr std::string_view lstm =
      "activations=Sigmoid|Tanh|Relu clip direction=forward|reverse|bidirectional hidden_size "
      "input_forget=0 layout";
  static const std::string fused = fmt::format(
      "{}activation_alpha activation_beta alpha beta transA transB", activation_attribute);
  return {
      {"Einsum", "*", "equation", einstein_sum},
      {"Gemm", "ddd", "alpha beta transA transB", general_product},
      {"MatMul", "dd", "", [](C call) { return product(call[0], call[1]); }},
      {"com.microsoft.FusedGemm", "ddd", fused, fused_product},
      {"com.microsoft.FusedMatMul", "dd", "alpha transA transB transBatchA=0 transBatchB=0",
       transposed_product},

      {"BatchNormalization", "dddss", "epsilon momentum spatial=1 training_mode", normalize_batch},
      {"GroupNormalization", "ddd", "epsilon num_groups stash_type=1", normalize_groups},
      {"InstanceNormalization", "ddd", "epsilon", normalize_groups},
      {"LRN", "d", "alpha beta bias size", local_response_norm},
      {"LayerNormalization", "ddd", last_axes, normalize_last_axes<true>},
      {"LpNormalization", "d", "axis p=1|2", normalize_lengths},
      {"MeanVarianceNormalization", "d", "axes epsilon", normalize_mean_variance},
      {"RMSNormalization", "dd", last_axes, normalize_last_axes<false>},
      {"SimplifiedLayerNormalization", "dd", last_axes, normalize_last_axes<false>},
      {"com.microsoft.EmbedLayerNormalization", "ddddddddd", "epsilon mask_index_type",
       embed_and_normalize, Kind::movement},
      {"com.microsoft.SkipLayerNormalization", "ddddd", "epsilon", skip_norm<true>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", "dddd", "epsilon", skip_norm<false>},
      {"tenslet.Norm", "ddd", "", restored_norm, Kind::movement},

      {"GRU", "dddddd",
       "activations=Sigmoid|Tanh|Relu clip direction=forward|reverse|bidirectional hidden_size "
       "layout linear_before_reset",
       recurrent_layer<Cell::gru>},
      {"LSTM", "dddddddd", lstm, recurrent_layer<Cell::lstm>},
      {"com.microsoft.DynamicQuantizeLSTM", "dssdddddssss", lstm, recurrent_layer<Cell::lstm>},
      {"RNN", "dddddd",
       "activations=Sigmoid|Tanh|Relu clip direction=forward|reverse|bidirectional hidden_size "
       "layout",
       recurrent_layer<Cell::rnn>},
  };
}

}  // namespace tenslet::onnx
