// One thread sorts a row, as entries that hold an element's position and an unsigned key. No two
// are equal, so any way of ordering them is stable.
#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {
namespace {

enum Role : std::uint8_t { input, values, indices };

template <class Bits>
struct Entry {
  Bits key;
  std::uint32_t position;

  friend bool operator<(const Entry& a, const Entry& b) {
    if constexpr (sizeof(Bits) < 8) {
      return (std::uint64_t{a.key} << 32 | a.position) < (std::uint64_t{b.key} << 32 | b.position);
    } else {
      return a.key != b.key ? a.key < b.key : a.position < b.position;
    }
  }
};

/// Orders as the element does.
template <DType dtype, class Bits>
Bits key_of(Bits bits) {
  constexpr Bits greatest = std::numeric_limits<Bits>::max();
  constexpr Bits sign = greatest / 2 + 1;
  if constexpr (is_float(dtype)) {
    constexpr Bits infinite = dtype == float16 ? 0x7c00 : dtype == bfloat16 ? 0x7f80 : 0x7f800000;
    const auto magnitude = static_cast<Bits>(bits & (sign - 1));
    const auto key = static_cast<Bits>(bits >= sign ? sign - magnitude : sign + magnitude);
    return magnitude > infinite ? greatest : key;
  } else {
    return static_cast<Bits>(dtype == bool_ ? bits != 0 : bits ^ sign);
  }
}

/// Least significant byte first, and past any byte that all the keys share. Returns whichever of
/// the two arrays holds the result.
template <class Bits>
Entry<Bits>* radix_sort(Entry<Bits>* entries, Entry<Bits>* spare, std::int64_t count) {
  const auto digit = [](const Entry<Bits>& entry, std::size_t byte) {
    return static_cast<std::uint8_t>(entry.key >> 8 * byte);
  };
  std::array<std::array<std::uint32_t, 256>, sizeof(Bits)> counts{};
  for (const Entry<Bits>& entry : std::span(entries, count)) {
    for (std::size_t byte = 0; byte < sizeof(Bits); ++byte) ++counts[byte][digit(entry, byte)];
  }
  for (std::size_t byte = 0; byte < sizeof(Bits); ++byte) {
    auto& places = counts[byte];
    if (places[digit(entries[0], byte)] == count) continue;
    std::exclusive_scan(places.begin(), places.end(), places.begin(), 0U);
    for (const Entry<Bits>& entry : std::span(entries, count))
      spare[places[digit(entry, byte)]++] = entry;
    std::swap(entries, spare);
  }
  return entries;
}

template <DType dtype, class Bits>
class SortKernel final : public Kernel {
 public:
  SortKernel(const Machine& machine, const ir::Sort& sort, const ir::Problem& problem)
      : Kernel(machine, "sort"),
        operands_(operands_of(problem)),
        length_(operands_[input].shape[-1]),
        kept_(operands_[values].shape[-1]),
        flip_(sort.descending ? std::numeric_limits<Bits>::max() : 0),
        selects_(kept_ * min_selection_ratio <= length_),
        rows_(operands_[input].shape, 0, operands_[input].rank() - 1),
        entries_(reserve<Entry<Bits>>(2 * (selects_ ? kept_ : length_),
                                      pool_.workers(rows_.count(), grain()))) {}

  void run(const Call& call) const override {
    pool_.split(rows_.count(), grain(), [&](std::int64_t begin, std::int64_t end, int worker) {
      for (std::int64_t row = begin; row < end; ++row) {
        sort_row(call, rows_[row], entries_.of(call, worker));
      }
    });
  }

 private:
  /// Where no more than this part of a row is kept, most elements take one comparison.
  static constexpr std::int64_t min_selection_ratio = 8;
  /// A pass of the radix sort goes through 256 counts, however short the row.
  static constexpr std::int64_t min_radix_length = 16 * sizeof(Bits);

  template <class T>
  struct Row {
    T* first;
    std::int64_t stride;

    T& operator[](std::int64_t position) const { return first[position * stride]; }
  };

  std::int64_t grain() const { return grain_for(4 * length_); }

  template <class T>
  Row<T> row_of(const Call& call, Role role, const Tile& tile) const {
    const ir::Operand& operand = operands_[role];
    return {reinterpret_cast<T*>(call.operands[role]) + tile.offset(operand), operand.strides[-1]};
  }

  Entry<Bits> entry_at(const Row<const Bits>& row, std::int64_t position) const {
    return {static_cast<Bits>(key_of<dtype>(row[position]) ^ flip_),
            static_cast<std::uint32_t>(position)};
  }

  /// Collects the entries that beat the k-th so far, and drops half of them whenever there are 2k.
  /// So the time is linear in any row's length.
  void select(const Row<const Bits>& row, Entry<Bits>* entries) const {
    std::int64_t count = 0;
    for (; count < 2 * kept_; ++count) entries[count] = entry_at(row, count);
    Bits bound = 0;
    for (std::int64_t position = count; position < length_; ++position) {
      if (count == 2 * kept_) {
        std::nth_element(entries, entries + kept_ - 1, entries + count);
        bound = entries[kept_ - 1].key;
        count = kept_;
      }
      const Entry<Bits> entry = entry_at(row, position);
      if (entry.key < bound) entries[count++] = entry;
    }
    std::sort(entries, entries + count);
  }

  void sort_row(const Call& call, const Tile& tile, Entry<Bits>* entries) const {
    const auto row = row_of<const Bits>(call, input, tile);
    if (selects_) {
      select(row, entries);
    } else {
      for (std::int64_t at = 0; at < length_; ++at) entries[at] = entry_at(row, at);
      if (length_ < min_radix_length) {
        std::sort(entries, entries + length_);
      } else {
        entries = radix_sort(entries, entries + length_, length_);
      }
    }
    const auto elements = row_of<Bits>(call, values, tile);
    const auto positions = row_of<std::uint32_t>(call, indices, tile);
    for (std::int64_t rank = 0; rank < kept_; ++rank) {
      elements[rank] = row[entries[rank].position];
      positions[rank] = entries[rank].position;
    }
  }

  std::vector<ir::Operand> operands_;
  std::int64_t length_;
  std::int64_t kept_;
  /// Reverses the keys' order, or is zero.
  Bits flip_;
  bool selects_;
  Grid rows_;
  Buffer<Entry<Bits>> entries_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Sort& sort,
                                    const ir::Problem& problem) {
  switch (problem.inputs[0].dtype) {
    case float32:
      return std::make_unique<SortKernel<float32, std::uint32_t>>(machine, sort, problem);
    case float16:
      return std::make_unique<SortKernel<float16, std::uint16_t>>(machine, sort, problem);
    case bfloat16:
      return std::make_unique<SortKernel<bfloat16, std::uint16_t>>(machine, sort, problem);
    case int32:
      return std::make_unique<SortKernel<int32, std::uint32_t>>(machine, sort, problem);
    case int64:
      return std::make_unique<SortKernel<int64, std::uint64_t>>(machine, sort, problem);
    default:
      return std::make_unique<SortKernel<bool_, std::uint8_t>>(machine, sort, problem);
  }
}

}  // namespace tenslet::cpu
