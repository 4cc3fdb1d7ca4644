// The tiles of attention with an online softmax, after FlashAttention. A workgroup takes tile_queries
// queries through one part of the keys, a tile of 4 * column_lanes keys at a time. A thread holds the
// scores of `rows` queries for four keys, and those queries' results for four of every
// 4 * column_lanes values.
//
// Both products are GEMM's, fed `depth` lines at a time, so that any head fits 16 KiB: q and k
// along the head, then v along the keys. The weights pass between them through workgroup memory.
// The file that includes this has attention_prologue.wgsl and attention_mainloop.wgsl in its `run`.
#let stages = 1
#include "lanes.wgsl"
#include "tile.wgsl" name = "q_tile", outer = tile_queries, lanes = row_lanes
#include "tile.wgsl" name = "kv_tile", outer = tile_keys, lanes = column_lanes
#include "tile.wgsl" name = "weights", outer = tile_queries, lanes = row_lanes, depth = tile_keys
#let outer = tile_keys
#let tile = "kv_tile"
#include "tile_lookahead.wgsl" name = "k", outer_axis = "key", depth_axis = "dim"
#include "tile_lookahead.wgsl" name = "v", outer_axis = "value", depth_axis = "key"
#let outer = tile_queries
#include "tile_lookahead.wgsl" name = "q", tile = "q_tile", outer_axis = "query", depth_axis = "dim"
#include "attention_result.wgsl"

fn greatest(x: vec4f) -> f32 { return max(max(x.x, x.y), max(x.z, x.w)); }
