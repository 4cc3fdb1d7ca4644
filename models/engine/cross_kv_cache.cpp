// Paged attention always appends a token. So a step gives it a slot's last key and value as the new
// token, which it writes where they already are, and which attends to all that come before.
#include "engine/cross_kv_cache.hpp"

#include <numeric>
#include <vector>

#include <tenslet/decoding.hpp>
#include <tenslet/indexing.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/shaping.hpp>

namespace tenslet::models {
namespace {

enum Field : std::uint8_t { slot_field, length_field, first_page_field };

}  // namespace

CrossKvCache::CrossKvCache(const DecoderModel& model, std::int64_t length, std::int64_t slots)
    : pool_(model, model.dtype),
      layers_(model.spec.layers),
      length_(length),
      slot_pages_(pages_for(length)),
      last_(zeros({slots, layers_ * 2 * model.spec.kv_heads * model.spec.head_dim}, model.dtype,
                  model.device)),
      rows_(zeros({slots, first_page_field + slot_pages_}, int32, model.device)) {
  pool_.grow(slots * slot_pages_);
}

Tensor CrossKvCache::pages_of(const Tensor& slots) const {
  const Tensor pages =
      slots.unsqueeze(1) * slot_pages_ + arange(slot_pages_, int32, slots.device());
  return (pages + 1).reshape({-1});
}

void CrossKvCache::write(std::int64_t layer, const Tensor& slots, const Tensor& kv) const {
  const std::int64_t width = kv.size(2);
  index_copy_(last_.slice(1, layer * width, (layer + 1) * width), 0, slots,
              kv.select(1, length_ - 1));
  const Tensor& keys = pool_.tensors()[layer];
  const std::int64_t heads = keys.size(1);
  const Tensor paged = pad(kv, {0, 0, 0, slot_pages_ * page_size - length_})
                           .reshape({-1, page_size, 2 * heads, keys.size(3)})
                           .transpose(1, 2);
  const Tensor pages = pages_of(slots);
  index_copy_(keys, 0, pages, paged.slice(1, 0, heads));
  index_copy_(pool_.tensors()[layers_ + layer], 0, pages, paged.slice(1, heads));
}

std::pair<Tensor, Tensor> CrossKvCache::read(std::int64_t layer, const Tensor& slot) const {
  const Tensor pages = pages_of(slot);
  const auto whole = [&](const Tensor& cache) {
    const Tensor by_head = index_select(cache, 0, pages).transpose(0, 1);
    return by_head.reshape({1, cache.size(1), -1, cache.size(3)}).slice(2, 0, length_);
  };
  return {whole(pool_.tensors()[layer]), whole(pool_.tensors()[layers_ + layer])};
}

void CrossKvCache::load(std::span<const std::int32_t> slots) const {
  // A row of padding has no earlier keys, and the scratch page.
  std::vector<std::int32_t> rows(rows_.numel(), scratch_page);
  auto row = rows.begin();
  for (const std::int32_t slot : slots) {
    row[slot_field] = slot;
    row[length_field] = static_cast<std::int32_t>(length_ - 1);
    std::iota(row + first_page_field, row + rows_.size(1),
              static_cast<std::int32_t>(1 + slot * slot_pages_));
    row += rows_.size(1);
  }
  rows_.copy_(tensor(rows, rows_.shape(), rows_.device()));
}

CrossKvCache::Attend CrossKvCache::attention(std::int64_t rows) const {
  const Tensor fields = rows_.slice(0, 0, rows);
  // One look-up for all layers leaves them an unbroken stretch, for a resident kernel.
  const Tensor last = embedding(fields.select(1, slot_field), last_);
  return [this, fields, last, rows](const Tensor& queries, std::int64_t layer) {
    const std::int64_t heads = queries.size(1);
    const std::int64_t dim = queries.size(3);
    const Tensor kv = last.reshape({rows, layers_, 2, heads, 1, dim}).select(1, layer);
    const Tensor attended = attention_with_kv_cache(
        queries.transpose(0, 2), kv.select(1, 0), kv.select(1, 1), pool_.tensors()[layer],
        pool_.tensors()[layers_ + layer], fields.select(1, length_field),
        {.page_table = fields.slice(1, first_page_field)});
    return attended.transpose(0, 2);
  };
}

}  // namespace tenslet::models
