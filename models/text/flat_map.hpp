#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

namespace tenslet::models {

/// A hash table with open addressing, for the lookups that a tokenizer makes at every character. A
/// key is any 64-bit number but the largest.
template <class Value>
class FlatMap {
 public:
  /// Null if there is none.
  const Value* find(std::uint64_t key) const {
    const Slot& slot = slots_[position(key)];
    return slot.key == vacant ? nullptr : &slot.value;
  }

  /// Adds the key if it is new. The reference lasts until the next is added.
  Value& operator[](std::uint64_t key) {
    if (2 * count_ >= slots_.size()) grow();
    Slot& slot = slots_[position(key)];
    if (std::exchange(slot.key, key) == vacant) ++count_;
    return slot.value;
  }

  static std::uint64_t key_of(std::uint32_t high, std::uint32_t low) {
    return std::uint64_t{high} << 32 | low;
  }

 private:
  static constexpr std::uint64_t vacant = UINT64_MAX;

  struct Slot {
    std::uint64_t key = vacant;
    Value value{};
  };

  std::size_t position(std::uint64_t key) const {
    constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    const std::uint64_t mixed = (key ^ seed_) * golden_ratio;
    std::size_t at = (mixed ^ mixed >> 32) * golden_ratio >> shift_;
    while (slots_[at].key != key && slots_[at].key != vacant) at = (at + 1) & (slots_.size() - 1);
    return at;
  }

  void grow() {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    --shift_;
    for (const Slot& slot : old) {
      if (slot.key != vacant) slots_[position(slot.key)] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(4);
  int shift_ = 62;
  std::size_t count_ = 0;
  /// Random, so that no file can choose keys that all collide.
  std::uint64_t seed_ = key_of(std::random_device()(), std::random_device()());
};

}  // namespace tenslet::models
