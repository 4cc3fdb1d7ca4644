#include "layers/parts.hpp"

#include "fail.hpp"

namespace tenslet::models {
namespace {

Tensor unfilled(const Shape& shape, const nn::Init& init) {
  if (!is_float(init.dtype)) {
    fail<ArgumentError>("a model's dtype must be float32, float16 or bfloat16, but got {}",
                        to_string(init.dtype));
  }
  if (init.allocate) return empty(shape, init.dtype, init.device);
  return empty({}, init.dtype, init.device).expand(shape).detach();
}

bool fills(const nn::Init& init) { return init.fill && init.allocate; }

Tensor normal(const Shape& shape, double deviation, const nn::Init& init) {
  if (!fills(init)) return unfilled(shape, init);
  return (randn(shape, float32, init.device) * deviation).to(init.dtype);
}

}  // namespace

BlockNames encoder_layer_names() {
  return {.attention_norm = "norm1",
          .qkv = "in_proj_",
          .out = "out_proj",
          .mlp_norm = "norm2",
          .mlp = "",
          .up = "linear1",
          .down = "linear2",
          .norms_last = true};
}

nn::Linear normal_linear(std::int64_t in, std::int64_t out, double deviation,
                         const BlockOptions& options, const nn::Init& init) {
  const bool is_transposed = options.order == nn::Projection::Order::in_out;
  const Tensor weight = normal(is_transposed ? Shape{in, out} : Shape{out, in}, deviation, init);
  std::optional<Tensor> bias;
  if (options.bias)
    bias = fills(init) ? zeros({out}, init.dtype, init.device) : unfilled({out}, init);
  return nn::Linear::from(weight, bias, options.order);
}

nn::Embedding normal_embedding(std::int64_t count, std::int64_t width, const nn::Init& init) {
  nn::Embedding table({count, width}, {init.dtype, init.device, false, false});
  table.weight().set_data(normal({count, width}, BlockOptions().deviation, init));
  return table;
}

const Tensor& tied_weight(const nn::Child<nn::Embedding>& table) {
  if (table && table.get_if() == nullptr) {
    fail<ArgumentError>(
        "the token embedding must stay an Embedding, since the head is tied to its weight: derive "
        "from Embedding instead of wrapping it");
  }
  return table->weight();
}

Tensor first_rows(const nn::Child<nn::Embedding>& table, std::int64_t count, Device device) {
  const nn::Embedding* plain = table.get_if();
  if (plain != nullptr && count <= plain->weight().size(0))
    return plain->weight().slice(0, 0, count);
  return table(arange(count, int32, device));
}

Tensor embed_positions(const nn::Child<nn::Embedding>& table, const Tensor& ids,
                       const std::optional<KvCache>& cache) {
  return cache ? table(cache->positions) : first_rows(table, ids.size(-1), ids.device());
}

Tensor attend_by_head(const Tensor& queries, const Tensor& keys_and_values, std::int64_t head_dim,
                      const AttentionOptions& options) {
  const auto by_head = [&](const Tensor& x) {
    const std::int64_t batch = x.rank() == 3 ? x.size(0) : 1;
    return x.reshape({batch, x.size(-2), x.size(-1) / head_dim, head_dim}).transpose(1, 2);
  };
  const Tensor both = by_head(keys_and_values);
  const std::int64_t kv_heads = both.size(1) / 2;
  const Tensor heads =
      attention(by_head(queries), both.slice(1, 0, kv_heads), both.slice(1, kv_heads), options);
  return heads.transpose(1, 2).reshape(queries.shape());
}

nn::ModuleList make_blocks(std::int64_t count, const BlockOptions& options, const nn::Init& init) {
  if (count < 1) fail<ArgumentError>("a model needs a positive number of layers, not {}", count);
  nn::ModuleList blocks;
  for (std::int64_t layer = 0; layer < count; ++layer) {
    blocks.append(TransformerBlock(options, init));
  }
  return blocks;
}

Tensor run_blocks(const nn::ModuleList& blocks, Tensor x, BlockContext context,
                  std::span<const Tensor> cross_kv) {
  for (const nn::Child<>& block : blocks.items()) {
    if (context.layer < std::ssize(cross_kv)) context.cross_kv = cross_kv[context.layer];
    x = block(x, context);
    context.cross_kv.reset();
    ++context.layer;
  }
  return x;
}

}  // namespace tenslet::models
