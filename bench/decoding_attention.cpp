// Attention as a language model runs it: with grouped heads, and through a paged KV cache.
#include <tenslet/tenslet.hpp>

#include "workload.hpp"

namespace tenslet::bench {
namespace {

constexpr std::int64_t page_size = 64;

/// Of queries [batch, heads, tokens, dim] that each attend to that many keys on average.
double flops_of(const Shape& q, double keys) {
  return 4 * static_cast<double>(q[0] * q[1] * q[2] * q[3]) * keys;
}

}  // namespace

Workload grouped_attention_workload(const Row& row) {
  const Shape q{row.sizes[0], row.sizes[1], 1, row.sizes[4]};
  const Shape k{row.sizes[0], row.sizes[2], row.sizes[3], row.sizes[4]};
  const Dims samples{sampled_items};
  return {.inputs = {{"q", q, samples}, {"k", k, samples}, {"v", k, samples}},
          .result = {"result", q, samples},
          .flops = flops_of(q, static_cast<double>(k[2])),
          .call = [](const std::vector<Tensor>& in) { return attention(in[0], in[1], in[2]); }};
}

Workload paged_attention_workload(const Row& row) {
  const std::int64_t batch = row.sizes[0];
  const std::int64_t keys = row.sizes[3];
  const std::int64_t tokens = row.kind == Kind::paged_prefill ? keys : 1;
  const std::int64_t pages = batch * ((keys + page_size - 1) / page_size);
  const Shape q{batch, tokens, row.sizes[1], row.sizes[4]};
  const Shape k{batch, tokens, row.sizes[2], row.sizes[4]};
  const Shape cache{pages, row.sizes[2], page_size, row.sizes[4]};
  const DType stored = row.kind == Kind::paged_decode_fp8 ? float8_e4m3 : row.dtype;

  // The pages lie in reverse order.
  const Tensor table = (pages - 1 - arange(pages, int32, row.device)).reshape({batch, -1});
  const Tensor lengths = full({batch}, static_cast<double>(keys - tokens), int32, row.device);
  const auto call = [=](const std::vector<Tensor>& in) {
    return attention_with_kv_cache(in[0].transpose(1, 2), in[1].transpose(1, 2),
                                   in[2].transpose(1, 2), in[3], in[4], lengths,
                                   {.page_table = table})
        .transpose(1, 2);
  };
  return {.inputs = {{"q", q},
                     {"k", k},
                     {"v", k},
                     {.name = "key_cache", .shape = cache, .dtype = stored},
                     {.name = "value_cache", .shape = cache, .dtype = stored}},
          .result = {"result", q},
          .flops = flops_of(q, static_cast<double>(2 * keys - tokens + 1) / 2),
          .call = call};
}

}  // namespace tenslet::bench
