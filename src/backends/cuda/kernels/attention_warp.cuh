// One warp's online softmax for a decoding step: the query heads of one token that share a KV head,
// against a few keys at a time. Keys and values go from memory straight into registers, in aligned
// vectors, and each is read once for all the heads. The two classes have one interface:
//
//     Warp warp(query_row);                 // query_row(head) is a const T*
//     typename Warp::Fragments fragments{};
//     Warp::load(fragments, is_wanted, key_row, value_row);   // each takes a key in [0, keys)
//     warp.update(fragments, score);        // score(dot, at), for `at` in [0, scores)
//     warp.store(heads, values_of, statistics_of);
//
// A lane's score `at` belongs to `head_of(at)` and `key_of(at)`.
#pragma once

#include "team_reduce.cuh"
#include "warp_mma.cuh"

namespace tenslet {

/// The weight of `score` beside a `max_score` that is no less, even if both are minus infinity.
TS_DEVICE float weight_below(float max_score, float score) {
  return fast_exp2((score - (max_score == -infinity() ? 0 : max_score)) * log2_e);
}

/// Some columns of weighted values, which are still to be divided by the `total` weight.
template <int count>
struct SoftmaxSums {
  float values[count] = {};
  float max_score = -infinity();
  float total = 0;

  TS_DEVICE void raise_max(float score) {
    const float higher = fmaxf(max_score, score);
    const float factor = weight_below(higher, max_score);
    max_score = higher;
    total *= factor;
#pragma unroll
    for (float& value : values) value *= factor;
  }

  TS_DEVICE static SoftmaxSums merged(SoftmaxSums a, SoftmaxSums b) {
    a.raise_max(b.max_score);
    b.raise_max(a.max_score);
    a.total += b.total;
#pragma unroll
    for (int at = 0; at < count; ++at) a.values[at] += b.values[at];
    return a;
  }
};

/// `width` elements of a row, in whole registers.
template <class T, int width>
using Run = Vector<u32, width * sizeof(T) / 4>;

/// Loads the run that starts at `column`, if a row of `length` has it.
/// With `is_streamed` the row is in global memory, and the caches are to evict it first.
template <int length, bool is_streamed = false, class T, int words>
TS_DEVICE void load_run(Vector<u32, words>& to, const T* row, int column) {
  if (column >= length) return;
  if constexpr (is_streamed && words == 4) {
    asm volatile("ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(row + column));
  } else {
    to = *reinterpret_cast<const Vector<u32, words>*>(row + column);
  }
}

/// On the tensor cores, for up to eight heads and 8, 16 or 32 keys. Keys are the B of q k^T, and
/// values the A of v^T p^T, so the sums take no registers for padding. Both products run over a
/// head's columns in the order that the runs give them. An FP8 cache is multiplied as f16.
///
/// Requires halves, dims that are multiples of 8, and rows aligned to 16 bytes.
template <class T, class Stored, int dim, int value_dim, int key_count>
class MmaDecodeWarp {
  using Half = typename TypeList<T, f16>::template At<is_fp8<Stored>>;
  static constexpr int width = is_fp8<Stored> && (dim | value_dim) % 128 == 0 ? 16 : 8;
  static constexpr int pairs = width / 2;
  /// A lane's, of which four lanes make up a key, and eight a value.
  static constexpr int key_runs = ceil_div(dim, 4 * width);
  static constexpr int value_runs = ceil_div(value_dim, 8 * width);
  static constexpr int octets = key_count / 8;

 public:
  static constexpr int keys = key_count;
  static constexpr int scores = 2 * octets;

  struct Fragments {
    Run<Stored, width> keys[octets][key_runs];
    Run<Stored, width> values[scores][value_runs];
  };

  TS_DEVICE static int head_of(int /*at*/) { return lane() / 4; }
  TS_DEVICE static int key_of(int at) { return at / 2 * 8 + lane() % 4 * 2 + at % 2; }

  /// Any row will do for a head that is never stored.
  template <class QueryRow>
  TS_DEVICE explicit MmaDecodeWarp(QueryRow query_row) {
#pragma unroll
    for (int run = 0; run < key_runs; ++run) {
      load_run<dim>(query_[run], query_row(head_of(0)), (4 * run + lane() % 4) * width);
    }
    if constexpr (!is_same<Half, T>) convert_query();
  }

  template <bool is_streamed = false, class IsWanted, class KeyRow, class ValueRow>
  TS_DEVICE static void load(Fragments& to, IsWanted is_wanted, KeyRow key_row,
                             ValueRow value_row) {
#pragma unroll
    for (int octet = 0; octet < octets; ++octet) {
      const int key = 8 * octet + lane() / 4;
      if (!is_wanted(key)) continue;
#pragma unroll
      for (int run = 0; run < key_runs; ++run) {
        load_run<dim, is_streamed>(to.keys[octet][run], key_row(key),
                                   (4 * run + lane() % 4) * width);
      }
    }
#pragma unroll
    for (int at = 0; at < scores; ++at) {
      if (!is_wanted(key_of(at))) continue;
#pragma unroll
      for (int run = 0; run < value_runs; ++run) {
        load_run<value_dim, is_streamed>(to.values[at][run], value_row(key_of(at)),
                                         value_column(run));
      }
    }
  }

  template <class Score>
  TS_DEVICE void update(const Fragments& fragments, Score score) {
    float weights[scores];
    float max_score = max_score_;
#pragma unroll
    for (int octet = 0; octet < octets; ++octet) {
      const Vector<float, 2> dots = dots_of(fragments.keys[octet]);
#pragma unroll
      for (int at = 2 * octet; at < 2 * octet + 2; ++at) {
        weights[at] = score(dots[at % 2] * query_unit_, at);
        max_score = fmaxf(max_score, weights[at]);
      }
    }
    max_score = team_max<warp_size, 4>(max_score);
    const float factor = weight_below(max_score, max_score_);
    max_score_ = max_score;
    total_ *= factor;
#pragma unroll
    for (float& weight : weights) total_ += weight = weight_below(max_score, weight);
    add_values(fragments, weights, factor);
  }

  /// `values_of(head)` is a float* aligned to 16 bytes, and `statistics_of(head)` is a
  /// Vector<float, 2>& for the maximum score and the total weight.
  template <class ValuesOf, class StatisticsOf>
  TS_DEVICE void store(int heads, ValuesOf values_of, StatisticsOf statistics_of) const {
    const float total = team_sum<warp_size, 4>(total_);
    if (lane() % 4 == 0 && head_of(0) < heads) statistics_of(head_of(0)) = {max_score_, total};
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int head = lane() % 4 * 2 + which;
#pragma unroll
      for (int run = 0; run < value_runs; ++run) {
        if (head >= heads || value_column(run) >= value_dim) continue;
        Vector<float, width> values;
#pragma unroll
        for (int at = 0; at < width; ++at) values[at] = sums_[run][at / 2][at % 2 * 2 + which];
        *reinterpret_cast<Vector<float, width>*>(values_of(head) + value_column(run)) = values;
      }
    }
  }

 private:
  TS_DEVICE static int lane() { return lane_index(); }
  TS_DEVICE static int value_column(int run) { return (8 * run + lane() / 4) * width; }

  TS_DEVICE static u32 pair_of(const Run<Stored, width>& run, int pair) {
    if constexpr (is_fp8<Stored>) {
      return widen_half<Stored>(run[pair / 2], pair % 2);
    } else {
      return run[pair];
    }
  }

  /// One column of two values.
  TS_DEVICE static u32 column_of(const Run<Stored, width>& first, const Run<Stored, width>& second,
                                 int column) {
    if constexpr (is_fp8<Stored>) {
      const int word = column / 4;
      const u32 columns = __byte_perm(first[word], second[word], column % 4 < 2 ? 0x5140 : 0x7362);
      return widen_half<Stored>(columns, column % 2);
    } else {
      return __byte_perm(first[column / 2], second[column / 2], column % 2 == 0 ? 0x5410 : 0x7632);
    }
  }

  /// From bf16 to f16, in units that put the head's largest element at the top of f16's range.
  TS_DEVICE void convert_query() {
    const auto low = [](u32 pair) { return __uint_as_float(pair << 16); };
    const auto high = [](u32 pair) { return __uint_as_float(pair & 0xffff0000); };
    float largest = 0x1p-100F;
#pragma unroll
    for (const auto& run : query_) {
#pragma unroll
      for (const u32 pair : run.elements) {
        largest = fmaxf(largest, fmaxf(fabsf(low(pair)), fabsf(high(pair))));
      }
    }
    const u32 exponent = __float_as_uint(team_max<warp_size, 4>(largest)) & 0x7f800000;
    query_unit_ = __uint_as_float(exponent) * 0x1p-14F;
    const float factor = __frcp_rn(query_unit_);
#pragma unroll
    for (auto& run : query_) {
#pragma unroll
      for (u32& pair : run.elements) pair = pack_pair<f16>(low(pair) * factor, high(pair) * factor);
    }
  }

  /// Of eight keys. Each A holds two parts of the queries, as its upper and its lower rows, and
  /// serves two multiplies, of which each makes use of one part. So no register holds padding.
  TS_DEVICE Vector<float, 2> dots_of(const Run<Stored, width> (&key)[key_runs]) const {
    float dots[2][4] = {};
#pragma unroll
    for (int run = 0; run < key_runs; ++run) {
#pragma unroll
      for (int pair = 0; pair < pairs; pair += 2) {
        const u32* query = &query_[run][pair / 4 * 4];
        const u32 a[4] = {query[0], query[2], query[1], query[3]};
        const u32 b[2] = {pair_of(key[run], pair), pair_of(key[run], pair + 1)};
        mma_sync<Half>(dots[pair / 2 % 2], a, b);
      }
    }
    return {dots[0][0] + dots[1][2], dots[0][1] + dots[1][3]};
  }

  /// First multiplies the sums by their heads' `factor`.
  TS_DEVICE void add_values(const Fragments& fragments, const float (&weights)[scores],
                            float factor) {
    const float factors[2] = {__shfl_sync(all_lanes, factor, lane() % 4 * 8),
                              __shfl_sync(all_lanes, factor, lane() % 4 * 8 + 4)};
    u32 b[octets];
#pragma unroll
    for (int octet = 0; octet < octets; ++octet) {
      b[octet] = pack_pair<Half>(weights[2 * octet], weights[2 * octet + 1]);
    }
#pragma unroll
    for (int run = 0; run < value_runs; ++run) {
#pragma unroll
      for (int pair = 0; pair < pairs; ++pair) {
        float* sums = sums_[run][pair];
#pragma unroll
        for (int at = 0; at < 4; ++at) sums[at] *= factors[at % 2];
        u32 a[scores];
#pragma unroll
        for (int at = 0; at < scores; ++at) {
          const auto* values = &fragments.values[at / 2 * 2];
          a[at] = column_of(values[0][run], values[1][run], 2 * pair + at % 2);
        }
        if constexpr (octets == 1) mma_sync_k8<Half>(sums, a, b[0]);
#pragma unroll
        for (int octet = 0; octet + 1 < octets; octet += 2) {
          mma_sync<Half>(sums, &a[2 * octet], &b[octet]);
        }
      }
    }
  }

  Run<Half, width> query_[key_runs] = {};
  float query_unit_ = 1;
  /// Of head `lane / 4`. The total is of this lane's weights alone.
  float max_score_ = -infinity();
  float total_ = 0;
  /// Of heads `lane % 4 * 2` and the next.
  float sums_[value_runs][pairs][4] = {};
};

/// In float32, for `group` heads. A team of `lanes` reads a key and its value, a run of `width` to
/// a lane, and has four keys in flight. Each team keeps a softmax of its own.
///
/// Requires dims that are multiples of `width`, and rows that are aligned to a run or to 16 bytes.
template <class T, class Stored, int dim, int value_dim, int group, int width, int lanes>
class SimtDecodeWarp {
  static constexpr int teams = warp_size / lanes;
  static constexpr int in_flight = 4;
  using Sums = SoftmaxSums<width>;

 public:
  static constexpr int keys = teams * in_flight;
  static constexpr int scores = group * in_flight;

  struct Fragments {
    Run<Stored, width> keys[in_flight];
    Run<Stored, width> values[in_flight];
  };

  TS_DEVICE static int head_of(int at) { return at / in_flight; }
  TS_DEVICE static int key_of(int at) { return at % in_flight * teams + lane_index() / lanes; }

  template <class QueryRow>
  TS_DEVICE explicit SimtDecodeWarp(QueryRow query_row) {
#pragma unroll
    for (int head = 0; head < group; ++head) {
      Run<T, width> run{};
      load_run<dim>(run, query_row(head), column());
      queries_[head] = floats_of<T>(run);
    }
  }

  template <bool is_streamed = false, class IsWanted, class KeyRow, class ValueRow>
  TS_DEVICE static void load(Fragments& to, IsWanted is_wanted, KeyRow key_row,
                             ValueRow value_row) {
#pragma unroll
    for (int at = 0; at < in_flight; ++at) {
      if (!is_wanted(key_of(at))) continue;
      load_run<dim, is_streamed>(to.keys[at], key_row(key_of(at)), column());
      load_run<value_dim, is_streamed>(to.values[at], value_row(key_of(at)), column());
    }
  }

  template <class Score>
  TS_DEVICE void update(const Fragments& fragments, Score score) {
#pragma unroll
    for (int head = 0; head < group; ++head) {
      float own_scores[in_flight];
      float max_score = -infinity();
#pragma unroll
      for (int at = 0; at < in_flight; ++at) {
        const Floats key = floats_of<Stored>(fragments.keys[at]);
        float dot = 0;
#pragma unroll
        for (int each = 0; each < width; ++each) dot = fmaf(queries_[head][each], key[each], dot);
        own_scores[at] = score(team_sum<warp_size, lanes>(dot), head * in_flight + at);
        max_score = fmaxf(max_score, own_scores[at]);
      }
      Sums& sums = sums_[head];
      sums.raise_max(max_score);
#pragma unroll
      for (int at = 0; at < in_flight; ++at) {
        const Floats value = floats_of<Stored>(fragments.values[at]);
        const float weight = weight_below(sums.max_score, own_scores[at]);
        sums.total += weight;
#pragma unroll
        for (int each = 0; each < width; ++each) sums.values[each] += weight * value[each];
      }
    }
  }

  template <class ValuesOf, class StatisticsOf>
  TS_DEVICE void store(int heads, ValuesOf values_of, StatisticsOf statistics_of) const {
#pragma unroll
    for (int head = 0; head < group; ++head) {
      const Sums sums = team_reduce<warp_size, teams, lanes>(
          sums_[head], [](const Sums& a, const Sums& b) { return Sums::merged(a, b); });
      if (head >= heads || lane_index() >= lanes || column() >= value_dim) continue;
      *reinterpret_cast<Floats*>(values_of(head) + column()) = bit_cast<Floats>(sums.values);
      if (column() == 0) statistics_of(head) = {sums.max_score, sums.total};
    }
  }

 private:
  using Floats = Vector<float, width>;

  TS_DEVICE static int column() { return lane_index() % lanes * width; }

  template <class Element>
  TS_DEVICE static Floats floats_of(const Run<Element, width>& run) {
    const auto elements = bit_cast<Vector<Element, width>>(run);
    Floats floats;
#pragma unroll
    for (int at = 0; at < width; ++at) floats[at] = to_float(elements[at]);
    return floats;
  }

  Floats queries_[group];
  Sums sums_[group];
};

}  // namespace tenslet
