// What generating text needs: RoPE and a KV cache.
#include "binding.hpp"

namespace tenslet::python {

void bind_decoding(nb::module_& module) {
  def(module, "rope", &rope,
      "Rotary position embedding of x [..., dim], by cos and sin [..., pairs].\n\n"
      "Column i and column i + pairs turn together, and any later columns stay as they are.",
      "x"_a, "cos"_a, "sin"_a);
  def(
      module, "attention_with_kv_cache",
      [](const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& key_cache,
         const Tensor& value_cache, const Tensor& lengths, std::optional<float> scale,
         std::optional<std::int64_t> window, const std::optional<Tensor>& page_table,
         const std::optional<Tensor>& starts) {
        return attention_with_kv_cache(
            q, k, v, key_cache, value_cache, lengths,
            {.scale = scale, .window = window, .page_table = page_table, .starts = starts});
      },
      "Writes k and v into the caches, in place, and gives q's causal attention to them.\n\n"
      "The caches are [batch, key_heads, capacity, dim]. `lengths`, int32 [batch], says how many\n"
      "tokens each sequence has in them already. A token attends to at most `window` tokens.\n"
      "With `page_table`, int32 [batch, pages of a sequence], the caches are [pages, key_heads,\n"
      "page size, dim]. With `starts`, int32 [batch + 1], q, k and v have a batch of one, and "
      "hold\n"
      "each sequence's new tokens from its start on. The caches may be float8_e4m3.",
      "q"_a, "k"_a, "v"_a, "key_cache"_a, "value_cache"_a, "lengths"_a, "scale"_a = nb::none(),
      "window"_a = nb::none(), "page_table"_a = nb::none(), "starts"_a = nb::none());
}

}  // namespace tenslet::python
