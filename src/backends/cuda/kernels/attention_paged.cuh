// What the tiled attention kernels are told of packed sequences in a paged KV cache. Their q and
// result are then [1, heads, tokens, dim], and their k and v are the caches. A tile's rows count
// positions in its sequence, so the causal mask has no offset.
#pragma once

#include "kv_cache.cuh"
#include "lines.cuh"

namespace tenslet {

/// A tile of one sequence's queries, for all heads.
struct QueryTile {
  int sequence;
  int first_row;
  /// The sequence's live keys. Any other slot may hold NaN, and its page may not exist.
  int first_key;
  int key_end;
  /// From a position to its token.
  int token_offset;
};

/// Those with the most keys come first. kernels/kv_cache_write.cuh makes it.
struct QueryTiles {
  u32* count;
  QueryTile* tiles;
};

/// `batch` is the sequence.
struct PagedTile : RowTile {
  int first_key;
  int key_end;
  int token_offset;
  int window;

  /// Makes q or the result take positions for rows.
  template <class T>
  TS_DEVICE Heads by_position(Heads heads) const {
    heads.data = heads.row_of<T>(0, 0, token_offset);
    return heads;
  }
};

/// A tile of `rows` keys or values, in parts of `page_rows` that each lie in one page. Lane i knows
/// where part i starts, so the whole warp must ask for lines together.
template <class T, int rows, int page_rows>
struct PagedLines {
  using Element = T;

  const T* part;
  i64 pitch;
  i64 stride;
  /// The live rows.
  int begin;
  int end;
  int length;

  TS_DEVICE Line<T> line(int index) const {
    const bool is_live = index >= begin && index < end;
    if constexpr (page_rows == rows) return {part + index * pitch, is_live};
    const u64 first = __shfl_sync(all_lanes, bit_cast<u64>(part), index / page_rows);
    return {bit_cast<const T*>(first) + index % page_rows * pitch, is_live};
  }
};

struct PagedProblem : AttentionProblem {
  KvCache cache;
  QueryTiles list;

  /// Of all heads.
  TS_DEVICE u32 tile_count() const { return *list.count * heads; }

  template <class Config>
  TS_DEVICE PagedTile listed_tile(u32 at) const {
    constexpr int step = Config::tile_columns;
    const QueryTile listed = list.tiles[at / heads];
    const u32 head = at % heads;
    const int row_end = min(listed.first_row + Config::tile_rows, listed.key_end);
    return {{listed.sequence, static_cast<int>(head), static_cast<int>(head / heads_per_key_head),
             listed.first_row, cache.first_key(listed.first_row) / step * step,
             ceil_div(row_end, step) * step},
            listed.first_key,
            listed.key_end,
            listed.token_offset,
            cache.window};
  }

  /// The page of a key, or of the nearest live one.
  TS_DEVICE int page_near(const PagedTile& tile, int key) const {
    return cache.page_to_read(tile.batch, min(max(key, tile.first_key), tile.key_end - 1));
  }

  /// The page of this lane's part of the tile of keys that starts at `key`.
  template <class Config>
  TS_DEVICE int own_page(const PagedTile& tile, int key) const {
    return page_near(tile, key + lane_index() * Config::page_rows % Config::tile_columns);
  }

  template <class Config>
  TS_DEVICE auto lines(const Heads& from, const PagedTile& tile, int key, int own_page) const {
    using Stored = typename Config::Stored;
    return PagedLines<Stored, Config::tile_columns, Config::page_rows>{
        from.row_of<Stored>(own_page, tile.column_head, cache.slot(key)),
        from.row_stride,
        from.column_stride,
        tile.first_key - key,
        tile.key_end - key,
        dim};
  }
};

}  // namespace tenslet
