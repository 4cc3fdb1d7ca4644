// What the cases of attention and of its gradients share.
#pragma once

#include <array>

#include "cases/harness/table.hpp"

namespace tenslet::cases {

/// `value_dim` and `key_heads` default to `dim` and `heads`.
struct AttentionProblem {
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t dim = 64;
  std::int64_t value_dim = 0;
  std::int64_t batch = 1;
  std::int64_t heads = 2;
  std::int64_t key_heads = 0;
  Causal causal = Causal::none;
  std::optional<float> scale{};
  std::optional<Input> mask{};
  std::array<Layout, 3> layouts{dense(), dense(), dense()};
  Values values = units(1.85);
};

using Lengths = std::initializer_list<std::array<std::int64_t, 2>>;

Case attend(DType dtype, const AttentionProblem& problem);

/// A mask whose entries are `hidden` where `hides` says so, and otherwise true or a small bias.
Input mask_of(const Shape& shape, DType dtype, double hidden, bool (*hides)(const Place&),
              const Layout& layout = dense());
/// Sentences of all lengths, from the whole row down to one key.
bool right_padding(const Place& place);
/// The first tiles of keys have nothing to attend to.
bool left_padding(const Place& place);
/// Holes everywhere, some whole rows, and in others all but the last keys.
bool scattered(const Place& place);

}  // namespace tenslet::cases
