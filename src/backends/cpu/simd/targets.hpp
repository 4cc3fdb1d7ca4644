// The instruction sets that routines are compiled for. It must come before any header of Highway.
#pragma once

// Each target costs build time and size. Beside the compiler's baseline, these are the ones that
// change the speed: the extensions of AVX-512, whose bits are lower, add nothing that is used here.
// Scalable vectors are out, since they cannot be held in arrays.
#define HWY_DISABLED_TARGETS                                                             \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_BASELINE_TARGETS) | (HWY_AVX3 - 1) | HWY_SVE | \
   HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
