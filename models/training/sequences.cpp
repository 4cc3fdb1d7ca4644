#include "training/sequences.hpp"

#include <algorithm>
#include <numeric>

#include "fail.hpp"
#include "random.hpp"

namespace tenslet::models {

Sequences::Sequences(std::vector<std::int32_t> tokens, std::int64_t batch, std::int64_t length,
                     std::uint64_t seed)
    : tokens_(std::move(tokens)), batch_(batch), length_(length), seed_(seed) {
  const std::int64_t count = (std::ssize(tokens_) - 1) / length;
  if (count < 2) {
    fail<ArgumentError>(
        "training: sequences of length {} need at least {} tokens, so that one can be held out, "
        "but the data has {}",
        length, 2 * length + 1, tokens_.size());
  }
  held_out_ = std::clamp<std::int64_t>(count / 20, 1, 32 * batch);
  order_.resize(count - held_out_);
}

std::vector<std::int32_t> Sequences::training_batch(std::int64_t step) {
  std::vector<std::int64_t> sequences;
  for (std::int64_t taken = step * batch_; taken < (step + 1) * batch_; ++taken) {
    shuffle_for(taken / std::ssize(order_));
    sequences.push_back(order_[taken % std::ssize(order_)]);
  }
  return gather(sequences);
}

std::vector<std::int32_t> Sequences::held_out_batch(std::int64_t number) const {
  std::vector<std::int64_t> sequences(std::min(batch_, held_out_ - number * batch_));
  std::iota(sequences.begin(), sequences.end(), std::ssize(order_) + number * batch_);
  return gather(sequences);
}

std::string Sequences::fingerprint() const {
  std::uint64_t hash = 0;
  for (const std::int32_t token : tokens_) hash = random_bits(hash, token);
  return fmt::format("{} tokens with hash {:016x}", tokens_.size(), hash);
}

std::vector<std::int32_t> Sequences::gather(const std::vector<std::int64_t>& sequences) const {
  const std::int64_t half = batch_ * length_;
  std::vector<std::int32_t> both(half, 0);
  both.resize(2 * half, no_target);
  auto row = both.begin();
  for (const std::int64_t sequence : sequences) {
    const auto first = tokens_.begin() + sequence * length_;
    std::copy_n(first + 1, length_, row + half);
    row = std::copy_n(first, length_, row);
  }
  return both;
}

void Sequences::shuffle_for(std::int64_t pass) {
  if (pass == pass_) return;
  pass_ = pass;
  const std::uint64_t seed = random_bits(seed_, pass);
  std::iota(order_.begin(), order_.end(), 0);
  for (std::size_t at = 1; at < order_.size(); ++at)
    std::swap(order_[at], order_[random_bits(seed, at) % (at + 1)]);
}

}  // namespace tenslet::models
