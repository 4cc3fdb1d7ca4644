// Where the sequences of `ir::CachedAttention` lie, among the new tokens and in a paged KV cache.
// Bad lengths, starts and pages lead no access astray. Only the `check` functions report them, so
// that the loops over keys have no branch for it.
#pragma once

#include "attention_problem.cuh"

namespace tenslet {

/// A page holds a multiple of this many slots, unless it is its sequence's only one.
inline constexpr int least_page_size = 16;

struct Sequence {
  int first_token;
  /// The new ones. None if the sequence does not fit, or its starts are out of order.
  int tokens;
  /// The position of the first new token.
  int length;

  TS_DEVICE int key_end() const { return length + tokens; }
};

struct KvCache {
  struct Integers {
    const i32* data;
    i64 stride;

    TS_DEVICE int operator[](int at) const { return data[at * stride]; }
  };

  Integers lengths;
  /// Null if each sequence has one token.
  Integers starts;
  /// The first sequence's row of the page table, and the distance to the next.
  Integers table;
  i64 table_pitch;
  IndexFault* fault;
  int batch;
  int tokens;
  int pages;
  /// Of a sequence.
  int capacity;
  /// 2^page_bits is the page size, rounded up for a sequence's only page.
  int page_bits;
  int window;

  TS_DEVICE bool is_packed() const { return starts.data != nullptr; }

  TS_DEVICE Sequence sequence(int index) const {
    const int first = start(index);
    const int end = start(index + 1);
    const int length = lengths[index];
    const bool is_valid = first >= 0 && first < end && end <= tokens && length >= 0 &&
                          length <= capacity - (end - first);
    return {first, is_valid ? end - first : 0, is_valid ? length : 0};
  }

  /// The earliest key that the token at `position` attends to.
  TS_DEVICE int first_key(int position) const { return max(position + 1 - window, 0); }

  TS_DEVICE int slot(int position) const { return position & ((1 << page_bits) - 1); }

  /// For a page that does not exist, it gives one that does.
  TS_DEVICE int page_to_read(int sequence, int position) const {
    return min(static_cast<u32>(entry(sequence, position >> page_bits)), pages - 1U);
  }

  TS_DEVICE void check_sequence(int index) const {
    const i64 first = start(index);
    const i64 end = start(index + 1);
    const i64 length = lengths[index];
    if (index == 0 && first != 0) {
      report(fault, Indexer::kv_cache, first, 1);
    } else if (end < first || end > tokens) {
      report(fault, Indexer::kv_cache, end < first ? end - first : end, tokens + 1);
    } else if (end > first && (length < 0 || length + end - first > capacity)) {
      report(fault, Indexer::kv_cache, length < 0 ? length : length + end - first - 1, capacity);
    }
  }

  /// For the positions in [begin, end), and a team that is by default the whole block.
  TS_DEVICE void check_pages(int sequence, int begin, int end, int member = threadIdx.x,
                             int members = blockDim.x) const {
#pragma unroll 1
    for (int at = (begin >> page_bits) + member; at <= (end - 1) >> page_bits; at += members) {
      const int page = entry(sequence, at);
      if (!exists(page)) report(fault, Indexer::kv_cache, page, pages);
    }
  }

  TS_DEVICE int entry(int sequence, int at) const {
    return table.data[sequence * table_pitch + at * table.stride];
  }

  TS_DEVICE bool exists(int page) const { return page >= 0 && page < pages; }

 private:
  TS_DEVICE int start(int index) const { return is_packed() ? starts[index] : index; }
};

template <class To, class From, int count>
TS_DEVICE Vector<To, count> converted(const Vector<From, count>& from) {
  if constexpr (is_same<To, From>) {
    return from;
  } else {
    Vector<To, count> to;
#pragma unroll
    for (int at = 0; at < count; ++at) to[at] = from_float<To>(to_float(from[at]));
    return to;
  }
}

/// The new tokens' keys and values, as [1, key_heads, tokens, dim].
struct NewTokens {
  Heads k;
  Heads v;

  /// For a whole block: writes some of a token's heads to the caches. Rows move in aligned vectors
  /// of `width` elements, and may have any stride if that is one.
  template <class T, class Stored, int width>
  TS_DEVICE void write(const KvCache& cache, const Heads& keys, const Heads& values, int sequence,
                       int token, int position, int first_head, int heads, int dim) const {
    const int page = cache.entry(sequence, position >> cache.page_bits);
    const u32 row_vectors = dim / width;
#pragma unroll 1
    for (u32 at = threadIdx.x; at < heads * row_vectors; at += blockDim.x) {
      const int head = first_head + at / row_vectors;
      const int column = at % row_vectors * width;
      const auto load = [&](const Heads& from) {
        const T* source = from.row_of<T>(0, head, token) + column * from.column_stride;
        return *reinterpret_cast<const Vector<T, width>*>(source);
      };
      const auto store = [&](const Heads& to, const Vector<T, width>& given) {
        Stored* target = to.row_of<Stored>(page, head, cache.slot(position));
        *reinterpret_cast<Vector<Stored, width>*>(target + column * to.column_stride) =
            converted<Stored>(given);
      };
      const Vector<T, width> key = load(k);
      const Vector<T, width> value = load(v);
      if (!cache.exists(page)) return;
      store(keys, key);
      store(values, value);
    }
  }
};

}  // namespace tenslet
