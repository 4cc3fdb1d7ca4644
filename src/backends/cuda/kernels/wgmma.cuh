// What surrounds Hopper's warpgroup multiply. The instruction itself names every register of its
// sums, so the planner prints it for the width in hand, as a struct with one of:
//
//     static void multiply(float* sums, u64 a, u64 b, bool accumulate);
//     static void multiply(float* sums, const u32* a, u64 b, bool accumulate);
#pragma once

#include "tile.cuh"

namespace tenslet {

/// Describes the part of an OperandTile at `address` that starts `along` its m or n.
template <class Tile>
class Descriptor {
 public:
  TS_DEVICE explicit Descriptor(u32 address, int along = 0)
      : low_((address + offset(along, 0)) >> 4 & address_mask | panel_field) {}

  /// The descriptor of the block that lies a constant distance further on.
  TS_DEVICE u64 at(int along, int k) const {
    return u64{high} << 32 | low_ + (offset(along, k) >> 4);
  }

 private:
  // All distances are in units of 16 bytes: from panel to panel, and from eight rows to the next.
  static constexpr u32 address_mask = 0x3fff;
  static constexpr u32 panel_field = (Tile::k_major ? 1 : Tile::panel_bytes >> 4) << 16;
  static constexpr u32 swizzle_code = Tile::swizzle == 128 ? 1 : Tile::swizzle == 64 ? 2 : 3;
  static constexpr u32 high = swizzle_code << 30 | 8 * Tile::swizzle >> 4;

  TS_DEVICE static constexpr u32 offset(int along, int k) {
    return Tile::k_major ? Tile::plain_offset(along, k) : Tile::plain_offset(k, along);
  }

  u32 low_;
};

/// Keeps the compiler from moving uses of the registers across this point, since it does not know
/// that a multiply in flight writes them.
template <int count>
TS_DEVICE void fence_operand(float (&registers)[count]) {
#pragma unroll
  for (int at = 0; at < count; ++at) asm volatile("" : "+f"(registers[at])::"memory");
}

/// Multiplies are issued in groups, between these two.
TS_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TS_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all but the latest `pending` groups.
template <int pending>
TS_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

}  // namespace tenslet
