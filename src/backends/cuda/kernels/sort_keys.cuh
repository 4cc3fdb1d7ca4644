// Between Sort's operands and its entries. An entry's value is an element's position, and its key
// orders as an unsigned integer the way that the result does.
#pragma once

#include "along_axis.cuh"
#include "sort.cuh"

namespace tenslet {

/// It comes after every element's entry.
template <class Key>
TS_DEVICE Entry<Key> padding_entry() {
  return {~Key{0}, ~0U};
}

TS_DEVICE bool precedes(const Entry<u32>& a, const Entry<u32>& b) {
  return (u64{a.key} << 32 | a.value) < (u64{b.key} << 32 | b.value);
}

TS_DEVICE bool precedes(const Entry<u64>& a, const Entry<u64>& b) {
  return (a.key < b.key) |
         ((a.key == b.key) & (static_cast<u32>(a.value) < static_cast<u32>(b.value)));
}

/// The operands are the input, the values and the indices.
template <class Rows>
struct SortProblem {
  using Index = typename Rows::Index;
  using Element = typename Rows::Operands::template Input<0>::Element;
  using Stored = Bits<Element>;
  using Key = typename TypeList<u32, u64>::template At<sizeof(Element) / 8>;

  Rows rows;
  u32 kept;
  u32 descending;

  /// One row of all three.
  class Row {
   public:
    TS_DEVICE Row(const SortProblem& problem, Index row)
        : input_(problem.rows.template row_of<const Stored>(0, row)),
          values_(problem.rows.template row_of<Stored>(1, row)),
          indices_(problem.rows.template row_of<i32>(2, row)),
          flip_(problem.descending ? greatest : 0) {}

    TS_DEVICE Entry<Key> load(u32 position) const {
      return {key_of(input_[position]) ^ flip_, position};
    }

    TS_DEVICE void store(u32 rank, const Entry<Key>& entry) const {
      values_[rank] = element_of(entry.key ^ flip_, entry.value);
      indices_[rank] = entry.value;
    }

   private:
    static constexpr bool is_float = is_half<Element> || is_same<Element, float>;
    static constexpr Key sign = Key{1} << (8 * sizeof(Element) - 1);
    static constexpr Key greatest = sign | (sign - 1);
    static constexpr Key infinite = is_same<Element, f16>    ? 0x7c00
                                    : is_same<Element, bf16> ? 0x7f80
                                                             : 0x7f800000;

    TS_DEVICE static Key key_of(Key bits) {
      if constexpr (is_float) {
        const Key magnitude = bits & (sign - 1);
        const Key key = bits >= sign ? sign - magnitude : sign + magnitude;
        return magnitude > infinite ? greatest : key;
      } else {
        return is_same<Element, bool> ? bits != 0 : bits ^ sign;
      }
    }

    /// A key has lost only a zero's sign and a NaN's payload, so only those are read again.
    TS_DEVICE Stored element_of(Key key, u32 position) const {
      if constexpr (is_float) {
        if (key == sign || key == greatest) return input_[position];
        return key > sign ? key - sign : (sign - key) | sign;
      } else {
        return is_same<Element, bool> ? key : key ^ sign;
      }
    }

    StridedRow<const Stored, Index> input_;
    StridedRow<Stored, Index> values_;
    StridedRow<i32, Index> indices_;
    Key flip_;
  };
};

// The two launches of a radix sort's first pass, which reads the input, and the second launch of
// its last, which writes the outputs.

template <class Problem, class Pass>
struct CountElements {
  struct Parameters {
    Problem problem;
    Pass pass;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const typename Problem::Row row(parameters.problem, parameters.pass.row());
    parameters.pass.template count_digits<false>([&](u32 position) { return row.load(position); });
  }
};

template <class Problem, class Pass, bool is_first, bool is_last>
struct PlaceElements {
  struct Parameters {
    Problem problem;
    Pass pass;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const Pass& pass = parameters.pass;
    const typename Problem::Row row(parameters.problem, pass.row());
    const auto* from = pass.row_of(pass.from);
    auto* to = pass.row_of(pass.to);
    pass.place_entries([&](u32 position) { return is_first ? row.load(position) : from[position]; },
                       [&](u32 place, const auto& entry) {
                         if constexpr (!is_last) {
                           to[place] = entry;
                         } else if (place < parameters.problem.kept) {
                           row.store(place, entry);
                         }
                       });
  }
};

}  // namespace tenslet
