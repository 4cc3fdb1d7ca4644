// The instruction sets that routines are compiled for. It must come before any header of Highway.
#pragma once

// Each target costs build time and size. Beside the compiler's baseline, these are the ones that
// change the speed. The extensions of AVX-512, whose bits are lower, add only dot products.
// Scalable vectors are out, since they cannot be held in arrays.
#ifdef TENSLET_DOT_TARGETS
#define TENSLET_EXTENSIONS HWY_AVX3_ZEN4
#define TENSLET_NEON (HWY_ARCH_ARM_A64 * HWY_NEON)
#define TENSLET_INT8_TARGETS (HWY_AVX2 | HWY_AVX3 | TENSLET_NEON)
#define TENSLET_BF16_TARGETS (HWY_AVX3_ZEN4 | TENSLET_NEON)
#else
#define TENSLET_EXTENSIONS 0
#endif

#define HWY_DISABLED_TARGETS                                                      \
  (((~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_BASELINE_TARGETS) | (HWY_AVX3 - 1)) & \
    ~TENSLET_EXTENSIONS) |                                                        \
   HWY_NEON_BF16 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
