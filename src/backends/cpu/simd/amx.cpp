#ifdef __x86_64__
#include "backends/cpu/simd/amx.hpp"

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <type_traits>

namespace tenslet::cpu::amx {
namespace {

/// The operand of LDTILECFG, which gives all eight registers their full size.
struct alignas(64) Configuration {
  std::uint8_t palette = 1;
  std::uint8_t reserved[15] = {};
  std::uint16_t bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
static_assert(sizeof(Configuration) == 64);

/// GCC's intrinsics do not tell the compiler what memory they touch, and take no template argument
/// for a register.
struct Instructions {
  /// Another library may have left this thread's registers in any shape.
  static void claim() {
    static constexpr Configuration configuration;
    asm volatile("ldtilecfg %0" : : "m"(configuration));
  }

  /// The system then has 8 KiB less to save when it switches threads.
  static void release() { asm volatile("tilerelease"); }

  template <int Tile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
  }

  template <int Tile>
  static void load(const void* from, std::int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(Tile) : "memory");
  }

  /// A load of what need not stay in the L1 cache.
  template <int Tile>
  static void stream(const void* from, std::int64_t stride) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2"
                 :
                 : "r"(from), "r"(stride), "i"(Tile)
                 : "memory");
  }

  template <int Tile>
  static void store(void* to, std::int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(Tile) : "memory");
  }

  /// C += A times B. Of bytes, A's are signed and B's unsigned.
  template <class Element, int C, int A, int B>
  static void multiply() {
    if constexpr (std::is_same_v<Element, std::int8_t>) {
      asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(C), "i"(A), "i"(B));
    } else {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(C), "i"(A), "i"(B));
    }
  }
};

/// Linux lets a process use the tile registers only once it has asked. Its threads and the children
/// of its forks inherit the permission.
bool obtain_permission() {
  // AMX-BF16, AMX-TILE and AMX-INT8.
  constexpr unsigned features = 1U << 22 | 1U << 24 | 1U << 25;
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which older headers lack.
  constexpr long request = 0x1023;
  constexpr long tile_data = 18;
  unsigned unused = 0;
  unsigned edx = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &edx) != 0 &&
         (edx & features) == features && syscall(SYS_arch_prctl, request, tile_data) == 0;
}

}  // namespace

const Routines* routines(const Routines& vectors) {
  static const bool is_permitted = obtain_permission();
  return is_permitted ? &extend<Instructions>(vectors, "AMX") : nullptr;
}

}  // namespace tenslet::cpu::amx
#endif
