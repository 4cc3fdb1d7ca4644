// Attention and rotary position embeddings: ONNX's, ONNX Runtime's, and those that patterns
// restore.
#include <algorithm>
#include <cmath>

#include <tenslet/decoding.hpp>
#include <tenslet/indexing.hpp>
#include <tenslet/shaping.hpp>

#include "operators/operator.hpp"

namespace tenslet::onnx {
namespace {

/// The greatest head size that `attention` takes.
constexpr std::int64_t max_head_size = 256;

/// [batch, tokens, heads * dim] to [batch, heads, tokens, dim]. Four axes stay as they are.
Tensor split_heads(const Call& call, const Tensor& x, std::string_view heads) {
  return x.rank() == 4 ? x : unflatten(x, 2, {call.count(heads), -1}).transpose(1, 2);
}

Tensor merge_heads(const Tensor& x) { return flatten(x.transpose(1, 2), 2); }

Tensor additive(const Tensor& mask) {
  return mask.dtype() == bool_ ? where(mask, 0.0, -HUGE_VAL) : mask;
}

/// Over [batch, heads, tokens, dim].
struct Attention {
  Tensor q;
  Tensor k;
  Tensor v;
  OptionalTensor mask{};
  Causal causal = Causal::none;
  /// Zero stands for the usual one.
  double scale = 0;
  double softcap = 0;

  void add_mask(const Tensor& other) {
    if (!mask) {
      mask = other;
    } else if (mask->dtype() == bool_ && other.dtype() == bool_) {
      mask = *mask & other;
    } else {
      mask = additive(*mask) + additive(other);
    }
  }

  Tensor key_positions() const { return arange(k.size(2), int32, q.device()); }

  /// How far each key lies behind each query, when `past` keys come before the first query.
  Tensor distances(const TensorOrNumber& past) const {
    return arange(q.size(2), int32, q.device()).unsqueeze(1) + past - key_positions();
  }

  void mask_future(std::int64_t past) {
    if (past == 0) {
      causal = Causal::top_left;
    } else if (past + q.size(2) == k.size(2)) {
      causal = Causal::bottom_right;
    } else {
      add_mask(distances(past) >= 0);
    }
  }

  /// Puts earlier keys and values first, and returns how many there are.
  std::int64_t prepend(const Tensor& keys, const Tensor& values) {
    k = concat({keys.to(k.dtype()), k}, 2);
    v = concat({values.to(v.dtype()), v}, 2);
    return keys.size(2);
  }

  /// The result, and then the scores: scaled, capped, masked, and after the softmax.
  Tensors spelled_out() {
    if (causal != Causal::none) {
      add_mask(distances(causal == Causal::top_left ? 0 : k.size(2) - q.size(2)) >= 0);
    }
    const auto per_query_head = [&](const Tensor& x) {
      return repeat_interleave(x.to(float32), q.size(1) / std::max<std::int64_t>(x.size(1), 1), 1);
    };
    const Tensor scores = matmul(q.to(float32), per_query_head(k).transpose(2, 3)) * factor();
    const Tensor capped = softcap > 0 ? tanh(scores / softcap) * softcap : scores;
    const Tensor masked = mask ? capped + additive(*mask) : capped;
    Tensor weights = softmax(masked);
    if (mask) weights = where(all(additive(*mask) == -HUGE_VAL, -1, true), 0, weights);
    return {matmul(weights, per_query_head(v)).to(q.dtype()), scores, capped, masked, weights};
  }

  double factor() const {
    return scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(q.size(3)));
  }

  Tensor run() {
    if (softcap > 0 || std::max(q.size(3), v.size(3)) > max_head_size) return spelled_out()[0];
    const DType dtype = product_dtype(q, v);
    return attention(q.to(dtype), k.to(dtype), v.to(dtype),
                     {.mask = mask, .causal = causal, .scale = static_cast<float>(factor())});
  }
};

Tensor per_item(const Tensor& vector) { return along(vector, 0, 4); }

Tensors standard_attention(const Call& call) {
  Attention problem{.q = split_heads(call, call[0], "q_num_heads"),
                    .k = split_heads(call, call[1], "kv_num_heads"),
                    .v = split_heads(call, call[2], "kv_num_heads"),
                    .scale = call.real("scale", 0),
                    .softcap = call.real("softcap", 0)};
  const std::int64_t cached = call.has(4) ? problem.prepend(call[4], call[5]) : 0;
  TensorOrNumber past = cached;
  if (call.has(3)) {
    const Tensor mask =
        call[3].dtype() == bool_ || is_float(call[3].dtype()) ? call[3] : call[3].to(float32);
    problem.add_mask(pad_last_axes(mask, {0}, {problem.k.size(2) - mask.size(-1)},
                                   mask.dtype() == bool_ ? Number(false) : Number(-HUGE_VAL)));
  }
  if (call.has(6)) {
    problem.add_mask(problem.key_positions() < per_item(call[6]));
    past = per_item(call[6]) - problem.q.size(2);
    if (call.flag("is_causal")) problem.add_mask(problem.distances(past) >= 0);
  } else if (call.flag("is_causal")) {
    problem.mask_future(cached);
  }
  if (const std::int64_t left = call.integer("left_window_size", -1); left >= 0) {
    problem.add_mask(problem.distances(past) <= left);
  }
  if (const std::int64_t right = call.integer("right_window_size", -1); right >= 0) {
    problem.add_mask(problem.distances(past) >= -right);
  }
  const Tensors stages = call.wants(3) ? problem.spelled_out() : Tensors{problem.run()};
  Tensors results{call[0].rank() == 3 ? merge_heads(stages[0]) : stages[0], problem.k, problem.v};
  if (call.wants(3)) {
    results.push_back(
        stages.at(1 + call.integer("qk_matmul_output_mode", 0)).to(problem.q.dtype()));
  }
  return results;
}

bool broadcasts_to(const Shape& shape, const Shape& target) {
  for (int axis = -shape.size(); axis < 0; ++axis) {
    if (-axis > target.size() || (shape[axis] != 1 && shape[axis] != target[axis])) return false;
  }
  return true;
}

/// Whether these are the operands of `attention`, with k transposed, and perhaps without a batch.
bool are_heads(const Tensor& q, const Tensor& k, const Tensor& v, const OptionalTensor& bias) {
  if (q.rank() < 3 || q.rank() > 4 || k.rank() != q.rank() || v.rank() != q.rank()) return false;
  Shape scores = q.shape().slice(0, -2);
  if (k.shape().slice(0, -2) != scores || v.shape().slice(0, -2) != scores) return false;
  scores.push_back(q.size(-2));
  scores.push_back(k.size(-1));
  return !bias || broadcasts_to(bias->shape(), scores);
}

/// The inputs of restored attention. The keys are given transposed, and perhaps also as they were
/// before that, with and without their batch and heads folded into one axis.
namespace slot {
enum : std::uint8_t {
  q,
  k,
  v,
  bias,
  mask,
  fill,
  last_bias,
  q_factor,
  k_factor,
  factor,
  divisor,
  keys,
  folded
};
}

Tensor transposed_keys(const Call& call) {
  if (call.flag("transB") && call[slot::k].rank() > 1) return call[slot::k].transpose(-1, -2);
  if (!call.has(slot::keys) || call[slot::keys].rank() != 4) return call[slot::k];
  const Tensor view = call[slot::keys].transpose(2, 3);
  const Shape folded{view.size(0) * view.size(1), view.size(3), view.size(2)};
  const bool is_same =
      call.value(slot::folded).shape == folded && call.value(slot::k).shape == view.shape();
  return is_same ? view : call[slot::k];
}

Tensor restored_attention(const Call& call) {
  double scale = call.real("alpha", 1);
  // A number that the host knows joins the scale, and any other factor stays to be applied.
  const auto remaining = [&](int input, int rank) -> OptionalTensor {
    const std::optional<double> number = call.has(input) ? call.known_scalar(input) : std::nullopt;
    if (!(number > 0) || call.value(input).shape.size() > rank) return call.optional(input);
    scale *= input == slot::divisor ? 1 / *number : *number;
    return {};
  };
  const auto scaled = [&](const Tensor& x, int input) {
    const OptionalTensor factor = remaining(input, x.rank());
    return factor ? x * *factor : x;
  };
  const Tensor q = scaled(call[slot::q], slot::q_factor);
  const Tensor k = scaled(transposed_keys(call), slot::k_factor);
  const Tensor v = call[slot::v];
  const OptionalTensor factor = remaining(slot::factor, q.rank());
  const OptionalTensor divisor = remaining(slot::divisor, q.rank());
  OptionalTensor bias = call.optional(slot::bias);
  Tensor is_kept;
  if (call.has(slot::mask)) {
    is_kept = compact(call[slot::mask]);
    if (!call.flag("mask_keeps")) is_kept = logical_not(is_kept);
    const Shape& shape = call.value(slot::mask).shape;
    const Tensor fill = call[slot::fill].to(float32);
    bias = bias ? where(is_kept.expand(shape), bias->to(float32), fill)
                : where(is_kept, 0, fill).expand(shape);
  }
  if (call.has(slot::last_bias))
    bias = bias ? *bias + call[slot::last_bias] : call[slot::last_bias];
  const std::int64_t given_axis = call.integer("axis", call.opset() < 13 ? 1 : -1);

  if (!factor && !divisor && are_heads(q, k, v, bias) &&
      (given_axis == -1 || given_axis == q.rank() - 1)) {
    const auto batched = [](const Tensor& x) { return x.rank() == 3 ? x.unsqueeze(0) : x; };
    Attention problem{batched(q), batched(k.transpose(-1, -2)), batched(v), bias, Causal::none,
                      scale};
    // A bool mask is read faster. Under a finite fill, a row that is all masked would differ.
    const bool is_bool = is_kept.defined() && !call.has(slot::bias) && !call.has(slot::last_bias);
    if (is_bool && std::isinf(call.real(slot::fill))) problem.mask = is_kept;
    return q.rank() == 3 ? problem.run().squeeze(0) : problem.run();
  }
  Tensor scores = product(q, k) * scale;
  if (factor) scores = scores * *factor;
  if (divisor) scores = scores / *divisor;
  if (bias) scores = scores + *bias;
  const int axis = checked_axis(given_axis, scores.rank());
  const Tensor weights = call.opset() < 13
                             ? softmax(as_matrix(scores, axis)).reshape(scores.shape())
                             : softmax(scores, axis);
  return product(call.flag("zeroes_nan") ? where(isnan(weights), 0, weights) : weights, v);
}

/// `rope` for tables [..., pairs], whose pairs may instead be neighbouring columns.
Tensor rotate(const Tensor& x, const Tensor& cos, const Tensor& sin, bool is_interleaved) {
  if (!is_interleaved) return rope(x, cos, sin);
  const std::int64_t width = 2 * cos.size(-1);
  const Tensor pairs = unflatten(x.slice(-1, 0, width), -1, {-1, 2});
  const Tensor turned = flatten(rope(pairs, cos.unsqueeze(-1), sin.unsqueeze(-1)), -2);
  return width == x.size(-1) ? turned : concat({turned, x.slice(-1, width)}, -1);
}

/// The rows of a table for positions [batch, tokens], as [batch, 1, tokens, pairs].
Tensor rows_at(const Tensor& table, const Tensor& positions) {
  return embedding(positions, table).unsqueeze(1);
}

Tensor rotary_embedding(const Call& call) {
  const Tensor x = split_heads(call, call[0], "num_heads");
  const std::int64_t width = call.integer("rotary_embedding_dim", 0);
  const auto table = [&](int input) {
    const Tensor rows = call.has(3) ? rows_at(call[input], call[3]) : call[input].unsqueeze(1);
    return rows.slice(-1, 0, (width > 0 ? width : x.size(3)) / 2);
  };
  const Tensor y = rotate(x, table(1), table(2), call.flag("interleaved"));
  return call[0].rank() == 3 ? merge_heads(y) : y;
}

Tensor runtime_rotary_embedding(const Call& call) {
  Tensor x = call[0];
  if (x.rank() == 3) {
    const std::int64_t heads = call.integer("num_heads", 0);
    x = unflatten(x, 2, heads > 0 ? Shape{heads, -1} : Shape{-1, 2 * call[2].size(1)})
            .transpose(1, 2);
  }
  Tensor positions = call[1];
  if (positions.numel() == 1)
    positions = positions.reshape({1, 1}) + arange(x.size(2), int64, x.device());
  const Tensor y =
      rotate(x, rows_at(call[2], positions), rows_at(call[3], positions), call.flag("interleaved"));
  return call[0].rank() == 3 ? merge_heads(y) : y;
}

/// Inputs: x, the two tables, x with its halves swapped, and the bounds and axes of those halves.
Tensor restored_rope(const Call& call) {
  const Tensor x = call[0];
  const std::int64_t half = x.size(-1) / 2;
  const auto is_last = [&](std::int64_t axis) { return axis == -1 || axis == x.rank() - 1; };
  const auto is_table = [&](int input) {
    return call[input].rank() > 0 && call[input].size(-1) == x.size(-1);
  };
  const bool is_usual = is_table(1) && is_table(2) && x.size(-1) == 2 * half &&
                        call.integer(4) == half && call.ints(5) == Ints{half} &&
                        call.integer(6) >= 2 * half && is_last(call.integer(7)) &&
                        is_last(call.integer(8)) && is_last(call.integer("axis"));
  if (!is_usual) return x * call[1] + call[3] * call[2];
  // As `rope` does, but nothing shows that the two halves of a table are equal.
  const auto low = [&](int input) { return call[input].slice(-1, 0, half); };
  const auto high = [&](int input) { return call[input].slice(-1, half); };
  return concat({(low(0) * low(1) - high(0) * low(2)).to(x.dtype()),
                 (high(0) * high(1) + low(0) * high(2)).to(x.dtype())},
                -1);
}

/// ONNX Runtime's mask of padding: lengths [batch], or ones and zeros over [batch, ..., keys].
void mask_padding(const Call& call, const Tensor& given, Attention& problem) {
  Tensor is_kept;
  if (given.shape() == Shape{problem.q.size(0)}) {
    is_kept = problem.key_positions() < per_item(given);
  } else if (given.rank() == 2 || given.rank() == 3) {
    is_kept = (given.rank() == 2 ? given.unsqueeze(1) : given).unsqueeze(1) > 0;
  } else {
    fail<UnsupportedError>("a mask of the shape {} is not supported", to_string(given.shape()));
  }
  problem.add_mask(where(is_kept, 0.0, call.real("mask_filter_value", -10000)));
}

Tensors projected_attention(const Call& call) {
  Tensor packed = product(call[0], call[1]);
  if (call.has(2)) packed = packed + call[2];
  const Tensors parts = split(
      packed,
      call.has("qkv_hidden_sizes") ? call.ints("qkv_hidden_sizes") : Ints(3, packed.size(2) / 3),
      2);
  Attention problem{.q = split_heads(call, parts.at(0), "num_heads"),
                    .k = split_heads(call, parts.at(1), "num_heads"),
                    .v = split_heads(call, parts.at(2), "num_heads"),
                    .mask = call.optional(5),
                    .scale = call.real("scale", 0)};
  const std::int64_t past =
      call.has(4) ? problem.prepend(call[4].select(0, 0), call[4].select(0, 1)) : 0;
  if (call.has(3)) mask_padding(call, call[3], problem);
  if (call.flag("unidirectional")) problem.mask_future(past);
  return {merge_heads(problem.run()), call.wants(1) ? stack({problem.k, problem.v}) : Tensor()};
}

Tensors multi_head_attention(const Call& call) {
  // An input that is left out is packed with the one before it: [batch, tokens, heads, parts, dim].
  const int last = call.has(2) ? 2 : call.has(1) ? 1 : 0;
  std::int64_t columns = 0;
  const auto biased = [&](int input) {
    Tensor x =
        last < 2 && input >= last ? flatten(call[last].select(3, input - last), 2) : call[input];
    if (call.has(3) && x.rank() == 3) {
      x = x + narrow(call[3], 0, columns, x.size(2));
      columns += x.size(2);
    }
    return split_heads(call, x, "num_heads");
  };
  Attention problem{biased(0),        biased(1),    biased(2),
                    call.optional(5), Causal::none, call.real("scale", 0)};
  const std::int64_t past = call.has(6) ? problem.prepend(call[6], call[7]) : 0;
  if (call.has(4)) mask_padding(call, call[4], problem);
  if (call.flag("unidirectional")) problem.mask_future(past);
  return {merge_heads(problem.run()), problem.k, problem.v};
}

/// The cache grows to the total length, and each item's new tokens follow its own earlier ones.
Tensors group_query_attention(const Call& call) {
  const std::int64_t heads = call.count("num_heads");
  const std::int64_t key_heads = call.count("kv_num_heads");
  const Tensors parts =
      call.has(1) ? Tensors{split_heads(call, call[0], "num_heads"),
                            split_heads(call, call[1], "kv_num_heads"),
                            split_heads(call, call[2], "kv_num_heads")}
                  : split(unflatten(call[0], 2, {heads + 2 * key_heads, -1}).transpose(1, 2),
                          Ints{heads, key_heads, key_heads}, 1);
  Attention problem{parts[0],
                    parts[1],
                    parts[2],
                    {},
                    Causal::none,
                    call.real("scale", 0),
                    call.real("softcap", 0)};
  const std::int64_t tokens = problem.q.size(2);
  const std::int64_t total = call.integer(6);
  const Tensor lengths = per_item(call[5]) + 1;
  const Tensor past = total == tokens ? lengths * 0 : lengths - tokens;
  const Tensor slots = past + arange(tokens, int32, call.device()).unsqueeze(1);
  if (call.flag("do_rotary")) {
    const Tensor positions = call.has(9) ? call[9] : slots.reshape({-1, tokens});
    for (Tensor* x : {&problem.q, &problem.k}) {
      *x = rotate(*x, rows_at(call[7], positions), rows_at(call[8], positions),
                  call.flag("rotary_interleaved"));
    }
  }
  const auto stored = [&](const Tensor& x, int input) {
    const Tensor cache = call.has(input) ? call[input].to(x.dtype()) : x.slice(2, 0, 0);
    const std::int64_t growth = std::max<std::int64_t>(total - cache.size(2), 0);
    return scatter(pad_last_axes(cache, {0, 0}, {growth, 0}, 0), 2, slots.expand(x.shape()), x);
  };
  problem.k = stored(problem.k, 3);
  problem.v = stored(problem.v, 4);
  const Tensor distances = problem.distances(past);
  problem.add_mask((distances >= 0) & (problem.key_positions() < lengths));
  if (const std::int64_t window = call.integer("local_window_size", -1); window > 0) {
    problem.add_mask(distances < window);
  }
  if (call.has(10))
    problem.add_mask(pad_last_axes(call[10], {0}, {problem.k.size(2) - call[10].size(3)}, 0));
  return {merge_heads(problem.run()), problem.k, problem.v};
}

}  // namespace

Operators attention_operators() {
  return {
      {"Attention", "ddddddd",
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode=0|1|2|3 "
       "right_window_size scale softcap softmax_precision=1|10|16",
       standard_attention},
      {"RotaryEmbedding", "dssd", "interleaved num_heads rotary_embedding_dim", rotary_embedding},
      {"com.microsoft.Attention", "dddddd",
       "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 qkv_hidden_sizes scale "
       "unidirectional",
       projected_attention},
      {"com.microsoft.GroupQueryAttention", "ddddddhssdd",
       "do_rotary kv_num_heads local_window_size num_heads qk_output=0 rotary_interleaved scale "
       "smooth_softmax=-1|0 softcap",
       group_query_attention},
      {"com.microsoft.MultiHeadAttention", "dddddddd",
       "mask_filter_value num_heads scale unidirectional", multi_head_attention},
      {"com.microsoft.RotaryEmbedding", "ddss",
       "interleaved is_packed_batching=0 num_heads rotary_embedding_dim scale=1",
       runtime_rotary_embedding},
      {"tenslet.Attention", "*", "", restored_attention},
      {"tenslet.Rope", "dssdhhhhh", "", restored_rope},
  };
}

}  // namespace tenslet::onnx
