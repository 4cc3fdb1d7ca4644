#include "backends/cuda/bundle/cards.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "backends/cuda/jit/compiler.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

constexpr Target card(int architecture, int multiprocessors, int shared_kibibytes,
                      std::int64_t l2_mebibytes) {
  return {.architecture = architecture,
          .multiprocessors = multiprocessors,
          .shared_bytes = shared_kibibytes << 10,
          .l2_bytes = l2_mebibytes << 20};
}

/// The shared memory is the architecture's, so any of its cards can run what these have planned.
constexpr std::array cards{
    card(75, 40, 64, 4),       // T4
    card(75, 68, 64, 5),       // RTX 2080 Ti
    card(80, 56, 163, 24),     // A30
    card(80, 108, 163, 40),    // A100
    card(86, 28, 99, 3),       // RTX 3060
    card(86, 82, 99, 6),       // RTX 3090
    card(87, 16, 163, 4),      // Jetson AGX Orin
    card(89, 24, 99, 24),      // RTX 4060
    card(89, 58, 99, 48),      // L4
    card(89, 128, 99, 72),     // RTX 4090
    card(89, 142, 99, 96),     // L40S
    card(90, 114, 227, 50),    // H100 PCIe
    card(90, 132, 227, 50),    // H100 SXM, H200
    card(100, 148, 227, 126),  // B200
    card(103, 148, 227, 126),  // B300
    card(110, 20, 227, 32),    // Jetson AGX Thor
    card(120, 36, 99, 32),     // RTX 5060 Ti
    card(120, 84, 99, 64),     // RTX 5080
    card(120, 170, 99, 96),    // RTX 5090
    card(121, 48, 99, 24),     // GB10
};

}  // namespace

std::span<const Target> reference_cards() { return cards; }

int parse_architecture(std::string_view name) {
  std::string known;
  for (const Target& target : cards) {
    const std::string plain = fmt::format("sm_{}", target.architecture);
    if (name == plain || name == plain.substr(3) ||
        name == architecture_name(target.architecture)) {
      return target.architecture;
    }
    if (!known.ends_with(plain)) known += (known.empty() ? "" : ", ") + plain;
  }
  fail("a kernel bundle's architectures are among {}, but got \"{}\"", known, name);
}

bool all_cards_support(const ir::Problem& problem) {
  return std::ranges::all_of(cards,
                             [&](const Target& target) { return supports(problem, target); });
}

}  // namespace tenslet::cuda
